"""Calibrates a scanner from one capture of a chart, then corrects every scan in a folder.

    python calibrate_then_process.py chart.tif chart_capture.tif scans/ corrected/

Run it again at any time: the corrector and the finished scans are kept, and an unfinished scan resumes.
"""

import sys
from pathlib import Path

import tilerestore as tr


def main(chart: Path, capture: Path, scans: Path, corrected: Path) -> int:
    saved = corrected / "corrector.zarr"
    if not saved.exists():
        tr.fit_corrector(references=[chart], captures=[capture]).save(saved)
    corrector = tr.Corrector.load(saved)
    print(corrector)
    failures = 0
    for scan in sorted(path for path in scans.iterdir() if path.suffix.lower() in (".tif", ".tiff")):
        try:
            corrector.apply(scan, out=corrected / scan.name, dtype=corrector.dtypes[0])
        except tr.TilerestoreError as error:
            print(error, file=sys.stderr)
            failures += 1
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
