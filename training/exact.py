"""The guide for an exact model. It need spend nothing on mistakes."""

from __future__ import annotations

from training import guide, guide_examples
from training.guide_examples import Example, Lesson
from training.pictures import Pictures, Random

STEPS = 37_000
loss = guide.loss
# Exact models come from simulations and fine measurements, whose noise may be very low.
_PLAIN = Lesson(0, is_plain=True, noises=(0.1, 20), weaves=0.16)
_ODD = Lesson(0, noises=(0.1, 20), weaves=0.1, clipped=0.25, encoded=0.5, filmed=0.15, shaken=0.5)


class Model(guide.Model):
    """It has no weights that lean with the tolerance."""

    def __init__(self) -> None:
        super().__init__(leans=False)


def draw(pictures: Pictures, random: Random, progress: float) -> Example:
    return guide_examples.batch(pictures, random, _PLAIN if random.random() < 0.5 else _ODD)
