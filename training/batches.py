"""The batches of a training. Other processes draw them, and each depends only on the seed and its number."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

_KEPT_FOR_EACH_USE = 200


@dataclass
class Batches:
    """`draw` takes a random generator, and the share of the training that is done.

    A GPU learns faster than examples can be drawn, so each batch may be used several times, at random among the latest.
    """

    draw: Callable[[np.random.Generator, float], Any]
    steps: int
    seed: int
    uses: int
    workers: int
    device: torch.device

    def __getitem__(self, step: int) -> Any:
        return self.draw(np.random.default_rng([self.seed, step]), step / self.steps)

    def starting_at(self, first: int) -> Iterator[Any]:
        kept: deque = deque(maxlen=1 + _KEPT_FOR_EACH_USE * (self.uses - 1))
        random, fresh = np.random.default_rng([self.seed, first]), range(first, self.steps, self.uses)
        options = {"num_workers": self.workers, "prefetch_factor": 8, "pin_memory": self.device.type == "cuda"}
        for batch in DataLoader(self, None, sampler=fresh, **options):
            kept.append(batch._make(each.to(self.device, non_blocking=True) for each in batch))
            yield kept[-1]
            for _ in range(self.uses - 1):
                yield kept[random.integers(len(kept))]
