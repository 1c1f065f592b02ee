"""ICC profiles, through Little CMS: the curve that one describes, and profiles for encodings that have none."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import imagecodecs
import numpy as np

from tilerestore.io.metadata import Metadata

CODES = np.linspace(0, 1, 257, dtype=np.float32)
SRGB_POINTS = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)  # The x and y of white, red, green and blue.
_SPACE, _DATE = slice(16, 20), slice(24, 36)
_SAME = 0.002


def _to_xyz(profile: bytes, colours: np.ndarray) -> np.ndarray:
    is_grey = profile[_SPACE] == b"GRAY"
    given = np.ascontiguousarray(colours[None, :, 1] if is_grey else colours[None], np.float32)
    options = {"colorspace": "gray" if is_grey else "rgb", "outcolorspace": "xyz", "outdtype": "f4", "intent": 1}
    return imagecodecs.cms_transform(given, profile, imagecodecs.cms_profile("xyz"), **options)[0].astype(float)


@functools.lru_cache(8)
def light(profile: bytes) -> np.ndarray | None:
    """Return the light that each of `CODES` stands for in red, green and blue, or None for a broken profile."""
    try:
        greys = _to_xyz(profile, CODES[:, None].repeat(3, 1))
        shares = greys.T if profile[_SPACE] == b"GRAY" else np.linalg.solve(_to_xyz(profile, np.eye(3)).T, greys.T)
    except (imagecodecs.CmsError, ValueError):
        return None
    return shares / shares[:, -1:] if np.all(shares[:, -1] > shares[:, 0]) else None


@functools.lru_cache(8)
def primaries(profile: bytes | None) -> np.ndarray:
    """Return the XYZ under D50 of red, green and blue, as rows. With no RGB profile they are sRGB's."""
    is_usable = profile and profile[_SPACE] != b"GRAY" and light(profile) is not None
    return _to_xyz(profile if profile and is_usable else srgb(False), np.eye(3))


def _is_srgb(profile: bytes) -> bool:
    probes = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0.1, 0.1, 0.1], [0.2, 0.2, 0.2], [0.7, 0.7, 0.7]])
    probes = probes[3:] if profile[_SPACE] == b"GRAY" else probes
    return bool(np.abs(_to_xyz(profile, probes) - _to_xyz(srgb(False), probes)).max() < _SAME)


def with_profile(metadata: Metadata, profile: bytes | None) -> Metadata:
    """Add a file's profile, which overrides whatever else was said of its colours."""
    if not profile:
        return metadata
    described = metadata | {"icc_profile": (profile := bytes(profile))}
    if light(profile) is not None:
        described.pop("colour_space", None)
        described |= {"colour_space": "srgb"} if _is_srgb(profile) else {}
    return described


def profile_of(metadata: Metadata, is_grey: bool) -> bytes | None:
    """Return the profile that an output is tagged with."""
    return metadata.get("icc_profile") or (srgb(is_grey) if metadata.get("colour_space") == "srgb" else None)


@functools.cache
def srgb(is_grey: bool) -> bytes:
    if not is_grey:
        return _undated(imagecodecs.cms_profile("srgb"))
    curve = _to_xyz(srgb(False), CODES[:, None].repeat(3, 1))[:, 1].clip(0, 1)
    return _undated(imagecodecs.cms_profile("gray", transferfunction=np.rint(65535 * curve).astype(np.uint16)))


def of_gamma(gamma: float, is_grey: bool, points: Sequence[float] = SRGB_POINTS) -> bytes:
    if is_grey:
        return _undated(imagecodecs.cms_profile("gray", gamma=gamma))
    white, *primaries = ([x, y, 1] for x, y in zip(points[::2], points[1::2]))
    return _undated(
        imagecodecs.cms_profile("rgb", whitepoint=white, primaries=np.ravel(primaries).tolist(), gamma=gamma)
    )


def _undated(profile: bytes) -> bytes:
    """Fix the date of making, so that the same input gives the same bytes."""
    return profile[: _DATE.start] + np.array([2000, 1, 1, 0, 0, 0], ">u2").tobytes() + profile[_DATE.stop :]
