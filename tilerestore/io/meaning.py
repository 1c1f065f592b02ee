"""What an image's values mean, as one typed record. Readers say it in attributes, and everything else asks here."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tilerestore.io.metadata import Metadata

Role = Literal["colour", "band", "infrared", "alpha"]


@dataclass(frozen=True)
class Meaning:
    """A stored value v of channel c stands for ``v * scales[c] + offsets[c]``, unless it is a hole."""

    roles: tuple[Role, ...]
    nodata: float | None
    scales: tuple[float, ...]
    offsets: tuple[float, ...]
    profile: bytes | None
    is_srgb: bool

    @classmethod
    def of(cls, metadata: Metadata, channels: int) -> Meaning:
        alpha: list[Role] = ["alpha"] if metadata.get("alpha") and channels > 1 else []
        roles: list[Role] = ["band"] * (channels - len(alpha))
        if metadata.get("extra_samples") and len(roles) > 3:
            roles[:4] = "colour", "colour", "colour", "infrared" if len(roles) == 4 else "band"
        elif len(roles) == 1 or (len(roles) == 3 and "channel_names" not in metadata):
            roles = ["colour"] * len(roles)
        scales, offsets = (
            tuple(np.resize(np.asarray(metadata.get(key, usual), float), channels).tolist())
            for key, usual in (("scale_factor", 1), ("add_offset", 0))
        )
        profile, is_srgb = metadata.get("icc_profile"), metadata.get("colour_space") == "srgb"
        return cls((*roles, *alpha), metadata.get("nodata"), scales, offsets, profile, is_srgb)

    @property
    def has_alpha(self) -> bool:
        return self.roles[-1] == "alpha"

    @property
    def measured(self) -> int:
        """How many channels record light: all but the alpha."""
        return len(self.roles) - self.has_alpha

    @property
    def is_rgb(self) -> bool:
        return self.roles[:3] == ("colour",) * 3

    @property
    def calibration(self) -> tuple[float, float] | None:
        """The scale and the offset, if all channels share them and they change anything."""
        pairs = set(zip(self.scales[: self.measured], self.offsets))
        return pairs.pop() if len(pairs) == 1 and pairs != {(1, 0)} else None

    def is_nodata(self, pixels: np.ndarray) -> np.ndarray:
        if self.nodata is None:
            return np.zeros(pixels.shape, bool)
        with np.errstate(over="ignore"):
            return np.isnan(pixels) if math.isnan(self.nodata) else pixels == self.nodata

    def holes(self, pixels: np.ndarray) -> np.ndarray:
        """Mark the pixels that hold the no-data value, or that are masked or transparent. Channels come first."""
        missing = self.is_nodata(pixels)
        if self.has_alpha:
            missing[:-1] |= pixels[-1] == 0
        return missing
