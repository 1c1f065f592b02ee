"""``DataArray.tilerestore``, which only forwards to the functions. It is registered when xarray is imported."""

from __future__ import annotations

from typing import Any

import tilerestore as tr


class Accessor:
    """Each method takes the arguments of the function of that name, after the image."""

    def __init__(self, image: Any) -> None:
        self._image = image

    def restore(self, *model: Any, **options: Any) -> Any:
        return tr.restore(self._image, *model, **options)

    def sample(self, *model: Any, **options: Any) -> Any:
        return tr.sample(self._image, *model, **options)

    def degrade(self, model: Any, **options: Any) -> Any:
        return tr.degrade(self._image, model, **options)

    def correct(self, corrector: tr.Corrector, **options: Any) -> Any:
        return corrector.apply(self._image, **options)

    def estimate_noise(self, **options: Any) -> Any:
        return tr.estimate_noise(self._image, **options)

    def estimate_psf(self, **options: Any) -> Any:
        return tr.estimate_psf(self._image, **options)

    def save(self, path: Any, **options: Any) -> Any:
        return tr.save_image(self._image, path, **options)

    def plot(self, **options: Any) -> Any:
        return tr.plot_image(self._image, **options)


def register(xarray: Any) -> None:
    xarray.register_dataarray_accessor("tilerestore")(Accessor)
