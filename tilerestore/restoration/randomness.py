"""Random numbers as a function of seed, plane, pixel and particle, so that no order of work changes them."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from tilerestore.window import Window


def stream_key(seed: int, plane: int, channel: int) -> int:
    return int(np.random.SeedSequence([seed, plane, channel]).generate_state(1, np.uint64)[0] >> np.uint64(1))


@register_jitable
def scramble(state: Any, value: Any) -> Any:
    """Fold a counter into a 64-bit state, with the finaliser of Steele, Lea and Flood's SplitMix64."""
    bits = state + value * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def signs(key: int, window: Window) -> np.ndarray:
    """Return 1 or -1 at each pixel. One scramble serves 64 columns."""
    first, last = window.start[1] // 64, window.stop[1] // 64
    rows, words = np.arange(window.start[0], window.stop[0]), np.arange(first, last + 1)
    bits = scramble(scramble(np.array([key], np.uint64), rows.astype(np.uint64))[:, None], words.astype(np.uint64))
    flags = np.unpackbits(bits.astype("<u8").view(np.uint8), axis=1)[:, window.start[1] - 64 * first :]
    return 1 - 2 * flags[:, : window.shape[1]].astype(np.float32)


@register_jitable
def draws(pixel: Any, particle: Any) -> tuple[Any, Any]:
    """Return a standard normal and a uniform number, from a pixel's scrambled state."""
    bits = scramble(pixel, np.uint64(particle))
    mask, scale = np.uint64(2**21 - 1), 2.0**-21
    radius = np.sqrt(-2 * np.log(np.float32(((bits & mask) + 0.5) * scale)))
    angle = np.float32(2 * np.pi * scale * ((bits >> np.uint64(21)) & mask))
    return radius * np.cos(angle), ((bits >> np.uint64(43)) + 0.5) * scale
