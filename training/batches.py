"""The batches of a training. Another process draws them, and each depends only on the seed and its number."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

_USES, _KEPT = 3, 400


@dataclass
class Batches:
    """`draw` takes a random generator, and the share of the training that is done.

    Drawing takes a quarter as long as learning, so each batch is used several times, at random among the latest.
    """

    draw: Callable[[np.random.Generator, float], Any]
    steps: int
    seed: int

    def __getitem__(self, step: int) -> Any:
        return self.draw(np.random.default_rng([self.seed, step]), step / self.steps)

    def starting_at(self, first: int) -> Iterator[Any]:
        kept: deque = deque(maxlen=_KEPT)
        random, fresh = np.random.default_rng([self.seed, first]), range(first, self.steps, _USES)
        for batch in DataLoader(self, None, sampler=fresh, num_workers=1, prefetch_factor=8):
            kept.append(batch._make(map(torch.clone, batch)))  # A shared tensor would hold a file open.
            yield kept[-1]
            for _ in range(_USES - 1):
                yield kept[random.integers(len(kept))]
