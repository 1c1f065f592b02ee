"""Draws the README's picture: a real photograph, restored with no options.

python benchmarks/picture.py
"""

from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

import tilerestore as tr

if __name__ == "__main__":
    scan = data.clock()
    pair = np.hstack([each[60:240, 90:330] for each in (scan, tr.restore(scan).clip(0, 255).astype(np.uint8))])
    Image.fromarray(pair).resize((960, 360), Image.Resampling.LANCZOS).save(
        Path(__file__).parents[1] / "docs/before-after.jpg", quality=92
    )
