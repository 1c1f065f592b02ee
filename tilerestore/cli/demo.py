"""The command `demo`."""

from pathlib import Path

from tilerestore.cli.running import reporting


def demo(folder: Path = Path("tilerestore-demo"), /) -> None:
    """Degrade a photograph as film would, restore it, and draw it before and after.

    Parameters
    ----------
    folder
        Where to put the files.
    """
    from matplotlib.figure import Figure
    from skimage import data

    import tilerestore as tr

    with reporting(quiet=False) as progress:
        truth = tr.save_image(data.astronaut().clip(8), folder / "truth.zarr", channel_axis=-1)
        film = tr.FilmSensor(alpha=65.14, beta=-1)
        model = tr.Degradation(tr.GaussianPSF(sigma=1.5), sensor=film, noise=0.8)
        scan = tr.degrade(truth, model, out=folder / "scan.zarr")
        restored = tr.restore(scan, model, domain="exposure", out=folder / "restored.zarr", progress=progress)
    inverted = scan.copy(data=film.expose(scan.values))
    scores = tr.compare(truth, restored, degraded=inverted)
    print(f"Restored a film scan to {scores.psnr:.1f} dB: {scores.isnr:.1f} dB better than inverting its curve.")
    figure = Figure(figsize=(10, 5.3), layout="constrained")
    for axes, image, title in zip(figure.subplots(1, 2), (inverted, restored), ("before", "after")):
        axes.imshow(image.transpose("y", "x", "c").values.clip(0, 255) / 255)
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(folder / "restore.png")
    print(f"See {folder / 'restore.png'}")
