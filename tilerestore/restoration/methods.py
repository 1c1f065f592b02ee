"""The four methods. An instance restores one group of channels in one plane, a block at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from tilerestore.errors import InputError, checked_count
from tilerestore.estimation.spectrum import fit_spectrum
from tilerestore.kernels.filters import transfer_power
from tilerestore.model.prior import ARPrior
from tilerestore.restoration import bootstrap, guide, particle, points, wiener
from tilerestore.restoration.channels import Colours, Measured, apart, grouped, shows_stars
from tilerestore.restoration.finishing import ease, missing_light, without_ripples
from tilerestore.restoration.highlights import Highlights, highlights_of
from tilerestore.restoration.observation import Observation
from tilerestore.restoration.settings import RestoreSettings
from tilerestore.window import Window

_GRID = (64, 64)


class Problem(NamedTuple):
    """A block, and the group's channels around it."""

    block: Window
    seen: Sequence[Observation]
    keys: Sequence[int]
    """Each channel's stream of random numbers."""
    state: np.ndarray | None
    """What the block above handed down."""
    with_std: bool = False
    draws: int = 0


class Solution(NamedTuple):
    """Each channel's exposure over the block, and what else was asked for."""

    means: Sequence[np.ndarray]
    variances: Sequence[np.ndarray] = ()
    offsets: Sequence[np.ndarray] = ()
    """Each draw's departure from the mean, as [draw, y, x]."""
    state: np.ndarray | None = None


class Method(ABC):
    """What a method can do is said by its attributes, and anything else that is asked of it is refused."""

    takes: ClassVar[tuple[str, ...]]
    """Which of std, particles, prior, strength and keep_grain it has."""
    group = staticmethod(apart)
    scans = False
    """Whether it hands a state down to the block below."""
    has_stars = False
    count: int | None = None
    """How many particles it has."""
    planes_of_work = 12
    """Its memory, in planes of the frame for each channel."""

    def __init__(self, settings: RestoreSettings, prior: ARPrior | None, found: Sequence[Measured], colours: Colours):
        self.settings, self.colours = settings, colours
        self.highlights = [Highlights(kept_above=each.channel.soft_saturation) for each in found]

    @abstractmethod
    def solve(self, problem: Problem) -> Solution: ...

    def halo(self, radius: int) -> int:
        """Return how far beyond a block its answer depends on pixels, for a PSF of this radius."""
        return 20 + radius * 5 // 2

    def facts(self) -> dict[str, str]:
        """Return what the summary should say."""
        return {}

    def _finished(self, problem: Problem, scenes: Sequence[np.ndarray]) -> list[np.ndarray]:
        mended = [
            without_ripples(seen, scene + missing_light(seen, scene)) for seen, scene in zip(problem.seen, scenes)
        ]
        return self._eased(problem, mended, mended)

    def _eased(self, problem: Problem, fitted: Sequence[np.ndarray], shown: Sequence[np.ndarray]) -> list[np.ndarray]:
        inside, settings = problem.block.within(problem.seen[0].frame), self.settings
        return [
            ease(*each, settings.strength, settings.keep_grain or 0)[inside]
            for each in zip(problem.seen, fitted, shown)
        ]


class Iterative(Method):
    """The guide alone."""

    takes: ClassVar[tuple[str, ...]] = ("std", "strength", "keep_grain")
    group = staticmethod(grouped)
    planes_of_work = 40

    def __init__(self, settings: RestoreSettings, prior: ARPrior | None, found: Sequence[Measured], colours: Colours):
        super().__init__(settings, prior, found, colours)
        self._width = max(float(each.channel.psf.widths.max()) for each in found)
        self.has_stars = all(each.channel.tolerance for each in found) and shows_stars(found)
        if not self.has_stars:  # A star must keep its light, and is restored in a way that cannot ring.
            self.highlights = list(map(highlights_of, found))

    def halo(self, radius: int) -> int:
        return radius + max(19, radius * 3 // 2, 2 * points.reach(self._width) * self.has_stars)

    def facts(self) -> dict[str, str]:
        return {"stars": "found, so each keeps its light and is made narrower, without rings"} if self.has_stars else {}

    def solve(self, problem: Problem) -> Solution:
        found, means = self._guided(problem)
        if not problem.with_std:
            return Solution(means)
        variances = [np.square(std[problem.block.within(problem.seen[0].frame)]) for std in found.stds]
        return Solution(means, guide.mixed(np.square(self.colours.matrix.T), variances))

    def _guided(self, problem: Problem) -> tuple[guide.Guide, list[np.ndarray]]:
        """Return the guide over the frame, and the picture over the block."""
        if not self.has_stars:
            found = guide.solve(problem.seen, self.colours)
            return found, self._finished(problem, found.means)
        fitted, shown, variances, noises = zip(*map(points.solve, problem.seen))
        mixed = guide.mixed(np.square(self.colours.matrix), variances)
        stds = [np.sqrt(each * np.float32(share)) for each, share in zip(mixed, self.colours.noise_shares)]
        return guide.Guide(list(fitted), stds, list(noises)), self._eased(problem, fitted, shown)


class Particle(Iterative):
    """The guide, and then a causal particle scan whose prior is the guide's mean and variance."""

    takes = (*Iterative.takes, "particles", "prior")

    def __init__(self, settings: RestoreSettings, prior: ARPrior | None, found: Sequence[Measured], colours: Colours):
        super().__init__(settings, prior, found, colours)
        self.count = count = checked_count(
            "particles", 16 if settings.particles is None else settings.particles, 2, 256
        )
        self.filter = particle.Filter([each.channel.psf for each in found], prior, count)
        self.scans = self.filter.holds_the_psf
        self.planes_of_work = Iterative.planes_of_work + count // 8

    def facts(self) -> dict[str, str]:
        unused = {
            "particles": "not used, since the PSF is too wide for them; the picture is as good, but has no samples"
        }
        return super().facts() | ({} if self.scans else unused)

    def solve(self, problem: Problem) -> Solution:
        if not self.scans:
            return super().solve(problem)
        found, means = self._guided(problem)
        scanned = self.filter.scan(
            problem.seen, self.colours, found, problem.block, problem.keys, problem.state, problem.draws
        )
        share = np.float32(self.settings.strength * (not self.has_stars))
        means = [mean + share * shift for mean, shift in zip(means, scanned.shifts)]
        return Solution(means, scanned.variances, scanned.offsets, scanned.state)


class Wiener(Method):
    """Tekalp and Pavlovic's modified Wiener filter."""

    takes = ("prior", "strength", "keep_grain")

    def __init__(self, settings: RestoreSettings, prior: ARPrior | None, found: Sequence[Measured], colours: Colours):
        super().__init__(settings, prior, found, colours)
        self.prior = prior or _fitted_prior(found[0])

    def solve(self, problem: Problem) -> Solution:
        return Solution(self._finished(problem, [wiener.solve(problem.seen[0], self.prior)]))


class Bootstrap(Method):
    """Sadhar and Rajagopalan's filter."""

    takes = ("std", "particles", "prior")
    scans = True
    count: int

    def __init__(self, settings: RestoreSettings, prior: ARPrior | None, found: Sequence[Measured], colours: Colours):
        super().__init__(settings, prior, found, colours)
        self.prior = prior or _fitted_prior(found[0])
        self.count = checked_count("particles", 200 if settings.particles is None else settings.particles, 2, 10_000)
        self.planes_of_work = Method.planes_of_work + self.count // 6
        self._is_grainy = found[0].channel.noise.grain is not None
        if self._is_grainy and found[0].is_given:
            raise InputError("The bootstrap method has no grain. Give white noise, or use the particle method.")

    def facts(self) -> dict[str, str]:
        return {"grain": "taken as white noise, which is all that this method knows"} if self._is_grainy else {}

    def solve(self, problem: Problem) -> Solution:
        (seen,), (key,) = problem.seen, problem.keys
        (mean, variance), state = bootstrap.scan(seen, self.prior, problem.block, self.count, key, problem.state)
        return Solution([mean], [variance], state=state)


METHODS: dict[str, type[Method]] = {
    "particle": Particle,
    "iterative": Iterative,
    "wiener": Wiener,
    "bootstrap": Bootstrap,
}


def chosen_method(settings: RestoreSettings, prior: ARPrior | None, with_std: bool) -> type[Method]:
    """Return the method's class, refusing what it would ignore."""
    if prior is not None and not isinstance(prior, ARPrior):
        raise InputError(f"prior must be an ARPrior, such as ARPrior.fit(picture), not a {type(prior).__name__}.")
    asked = {
        "std": with_std,
        "particles": settings.particles is not None,
        "prior": prior is not None,
        "strength": settings.strength != 1,
        "keep_grain": bool(settings.keep_grain),
    }
    for name in (name for name, is_asked in asked.items() if is_asked and name not in METHODS[settings.method].takes):
        raise InputError(f"The {settings.method} method has no {name}. Leave that out, or use the particle method.")
    return METHODS[settings.method]


def _fitted_prior(found: Measured) -> ARPrior:
    """Fit the image model to the sample, through its blur and noise."""
    channel, shape = found.channel, found.recorded.shape[1:]
    middle = channel.psf.kernels[np.argsort(channel.psf.widths)[len(channel.psf.kernels) // 2]]
    colour = channel.noise.grain.power(shape) if channel.noise.grain else 1.0
    spectrum = fit_spectrum(
        channel.sensor.expose(found.recorded), transfer_power(middle, shape), channel.noise_power * colour
    )
    return ARPrior.from_spectrum(spectrum.power(_GRID), spectrum.mean)
