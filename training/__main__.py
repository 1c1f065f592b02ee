"""Train one of the networks from a folder of photographs, and write its weights into the package."""

import argparse
import functools
import importlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from tilerestore.kernels.layers import WEIGHTS
from training.batches import Batches
from training.layers import Layer
from training.loop import train
from training.pictures import Pictures


def main() -> None:
    parser = argparse.ArgumentParser("python -m training", description=__doc__)
    parser.add_argument("network", choices=["guide", "exact", "estimator"])
    parser.add_argument("photographs", type=Path, help="a folder of sharp colour photographs")
    parser.add_argument("--steps", type=int, help="by default, as many as the shipped weights had")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument(
        "--bfloat16", action="store_true", help="twice as fast on a CPU that has it, and slow on others"
    )
    parser.add_argument("--checkpoints", type=Path, default=Path("checkpoints"), help="the same command resumes")
    parser.add_argument("--out", type=Path, default=WEIGHTS, help="the folder for the weights")
    given = parser.parse_args()

    paths = [
        path for path in sorted(given.photographs.glob("*")) if path.suffix.lower() in Image.registered_extensions()
    ]
    if not paths:
        parser.error(f"{given.photographs} holds no photographs.")
    torch.set_num_threads(given.threads)
    Layer.kind = torch.bfloat16 if given.bfloat16 else torch.float32
    torch.set_flush_denormal(True)
    torch.manual_seed(given.seed)
    module = importlib.import_module(f"training.{given.network}")
    model, steps = module.Model(), given.steps or module.STEPS
    for folder in (given.checkpoints, given.out):
        folder.mkdir(parents=True, exist_ok=True)
    checkpoint = given.checkpoints / f"{given.network}-{steps}-{given.seed}.pt"
    draw = functools.partial(module.draw, Pictures(paths, given.seed))
    model = train(model, module.loss, Batches(draw, steps, given.seed), checkpoint)
    # The layers lose nothing at half precision, and are nearly all of the file.
    values = {name: each.half() if each.ndim == 4 else each for name, each in model.state_dict().items()}
    np.savez(given.out / f"{given.network}.npz", **{name: each.numpy() for name, each in values.items()})


if __name__ == "__main__":
    main()
