"""The command `demo`."""

from pathlib import Path
from typing import Any

from tilerestore.cli.running import reporting


def demo(folder: Path = Path("tilerestore-demo"), /) -> None:
    """Show both jobs on a photograph: restore a film scan, and calibrate a camera from a chart.

    Parameters
    ----------
    folder
        Where to put the files and the before-and-after pictures.
    """
    with reporting(quiet=False) as progress:
        _restore(folder, progress)
        _correct(folder, progress)


def _restore(folder: Path, progress: Any) -> None:
    from skimage import data

    import tilerestore as tr

    truth = tr.save_image(data.astronaut().clip(8), folder / "truth.zarr", channel_axis=-1)
    film = tr.FilmSensor(alpha=65.14, beta=-1)
    model = tr.Degradation(tr.GaussianPSF(sigma=1.5), sensor=film, noise=0.8, tolerance=0)
    scan = tr.degrade(truth, model, out=folder / "scan.zarr")
    restored = tr.restore(scan, model, domain="exposure", out=folder / "restored.zarr", progress=progress)
    inverted = scan.copy(data=film.expose(scan.values))
    scores = tr.compare(truth, restored, degraded=inverted)
    print(f"restore: a blurred film scan reaches {scores.psnr:.1f} dB, {scores.isnr:.1f} dB better than its inverse.")
    _draw(folder / "restore.png", *(image.transpose("y", "x", "c").values for image in (inverted, restored)))


def _correct(folder: Path, progress: Any) -> None:
    from skimage import data

    import tilerestore as tr

    photograph = data.coffee()
    chart = tr.make_chart(photograph.shape[:2])
    pair = {"references": [chart], "captures": [tr.simulate_capture(chart)]}
    corrector = tr.fit_corrector(**pair, channel_axis=-1, progress=progress)  # type: ignore[arg-type]
    captured = tr.simulate_capture(photograph, seed=1)
    corrected = corrector.apply(captured, channel_axis=-1)
    scores = tr.compare(photograph, corrected, channel_axis=-1)
    assert corrector.report
    print(
        f"correct: one chart gains {corrector.report.gain_db:.1f} dB, and takes a photograph to {scores.psnr:.1f} dB."
    )
    _draw(folder / "correct.png", captured, corrected)


def _draw(path: Path, before: Any, after: Any) -> None:
    from matplotlib.figure import Figure

    from tilerestore.tiling.storing.picture import Picture

    figure = Figure(figsize=(10, 5 * after.shape[0] / after.shape[1] + 0.4), layout="constrained")
    for axes, image, title in zip(figure.subplots(1, 2), (before, after), ("before", "after")):
        axes.imshow(image.clip(0, 255) / 255)
        axes.set(title=title, xticks=[], yticks=[])
    Picture(path, path, [], overwrite=False).save(figure)
    print(f"         See {path}")
