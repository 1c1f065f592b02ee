"""Rasters that turn a TIFF's stored samples into what they stand for."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tilerestore.io.metadata import PER_CHANNEL, VALUES, without
from tilerestore.io.raster import Layout, Raster
from tilerestore.window import Window


class Inverted(Raster):
    """MinIsWhite pixels, turned so that higher is brighter."""

    def __init__(self, base: Raster, white: int) -> None:
        super().__init__(base.layout, base.path, base.unit)
        self._base, self._white = base, white

    def _read(self, window: Window) -> np.ndarray:
        stored = self._base.read(window)
        pixels = self._white - stored
        if self.layout.meaning.has_alpha and window.stop[-3] == self.shape[-3]:
            pixels[..., -1, :, :] = stored[..., -1, :, :]
        return pixels


class Widened(Raster):
    """Pixels of fewer than 8 bits, spread over a byte as every viewer shows them."""

    def __init__(self, base: Raster, bits: int) -> None:
        super().__init__(replace(base.layout, metadata=without(base.metadata, "bit_depth")), base.path, base.unit)
        self._base, self._step = base, 255 // (2**bits - 1)

    def _read(self, window: Window) -> np.ndarray:
        return self._base.read(window) * self._step


class Palette(Raster):
    """Indices, looked up as RGB."""

    def __init__(self, base: Raster, colours: np.ndarray) -> None:
        if colours.max() > 255 and (np.all(colours % 257 == 0) or np.all(colours % 256 == 0)):
            colours = colours >> 8  # TIFF stores 8-bit palettes in 16 bits.
        self._base, self._colours = base, colours.astype(np.uint8 if colours.max() <= 255 else np.uint16)
        metadata = without(base.metadata, *VALUES)
        dims, shape, unit = ((*a[:-2], c, *a[-2:]) for a, c in ((base.dims, "c"), (base.shape, 3), (base.unit, 3)))
        super().__init__(Layout(dims, shape, self._colours.dtype, metadata), base.path, unit)  # type: ignore[arg-type]

    def _read(self, window: Window) -> np.ndarray:
        return np.moveaxis(self._colours[window.slices[-3]][:, self._base.read(window[:-3] + window[-2:])], 0, -3)


class Masked(Raster):
    """Pixels with a mask band. Floats get NaN in its holes, and integers get it as their alpha."""

    def __init__(self, base: Raster, mask: Raster) -> None:
        self._base, self._mask, layout = base, mask, base.layout
        if base.dtype.kind == "f":
            layout = replace(layout, metadata={"nodata": np.nan} | layout.metadata)
        else:
            self._base = base.transposed(("c", "y", "x"))
            metadata = layout.metadata | {"alpha": True, "mask_band": True}
            for key in PER_CHANNEL:
                if isinstance(values := metadata.get(key), list):
                    metadata[key] = [*values, "mask" if key == "channel_names" else values[-1]]
            layout = Layout(self._base.dims, (layout.channels + 1, *base.shape[-2:]), base.dtype, metadata)
        super().__init__(layout, base.path, self._base.unit)

    def _read(self, window: Window) -> np.ndarray:
        valid = self._mask.read(window[-2:]) != 0
        if self.dtype.kind == "f":
            return np.where(valid, self._base.read(window), self.dtype.type(self.metadata["nodata"]))
        alpha = valid * self.dtype.type(self.layout.value_range[1])
        pixels = self._base.read(Window.whole(self._base.shape[:1]) + window[-2:])
        return np.concatenate([pixels, alpha[None]])[window.slices[0]]
