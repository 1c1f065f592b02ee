"""The guide for an exact model. It starts from the usual guide, and need spend nothing on mistakes."""

from __future__ import annotations

import torch

from tilerestore.kernels.layers import trained
from training import guide, guide_examples
from training.guide_examples import Example, Lesson
from training.pictures import Pictures, Random

STEPS = 18_000
loss = guide.loss
# Exact models come from simulations and fine measurements, whose noise may be very low.
_PLAIN = Lesson(0, is_plain=True, noises=(0.1, 20), weaves=0.16)
_ODD = Lesson(0, noises=(0.1, 20), weaves=0.1, clipped=0.25, encoded=0.55, shaken=0.5)


class Model(guide.Model):
    """It has no weights that lean with the tolerance."""

    def __init__(self) -> None:
        super().__init__(leans=False)
        self.load_state_dict({name: torch.from_numpy(trained("guide")[name]) for name in self.state_dict()})


def draw(pictures: Pictures, random: Random, progress: float) -> tuple[Example, float]:
    return guide_examples.batch(pictures, random, _PLAIN if random.random() < 0.5 else _ODD), 0.0
