"""A sensor curve given by measured points."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tilerestore.arrays import look_up
from tilerestore.errors import InputError
from tilerestore.model.sensors import Sensor
from tilerestore.model.tables import Table, read_table

_STEPS = 4096
_LEAST_SLOPE = 0.005  # Of the mean slope. A flat toe is tilted by this much, so that it can be inverted.
_WOBBLE = 0.08  # The share of its range by which a curve may turn back.
_DECADES = 12


class CurveSensor(Sensor):
    """A measured curve, rising or falling. Flat stretches and slight turns back are allowed.

    Between points it is straight against the logarithm of exposure, or against exposure if that starts at 0.
    Beyond its ends it goes on straight against exposure.

    Parameters
    ----------
    exposure, recorded
        The points, in any order.

    Examples
    --------
    >>> film = CurveSensor([0.01, 0.1, 1, 10], [0.2, 0.5, 1.3, 2.0])
    >>> round(float(film.expose(np.array(0.9))), 2)
    0.32
    """

    def __init__(self, exposure: ArrayLike, recorded: ArrayLike) -> None:
        from scipy.optimize import isotonic_regression

        light, values = np.asarray(exposure, float), np.asarray(recorded, float)
        if light.ndim != 1 or light.shape != values.shape or not np.isfinite([light, values]).all():
            raise InputError("A curve needs two equally long lists of finite numbers: exposures and recorded values.")
        light, place = np.unique(light, return_inverse=True)
        values = np.bincount(place, values) / np.bincount(place)
        if len(light) < 2 or values[0] == values[-1] or light[0] < 0:
            raise InputError(
                "A curve must rise or fall over two or more exposures of 0 or more. For logs, pass 10**them."
            )
        self._sign = 1.0 if values[-1] > values[0] else -1.0
        rising = isotonic_regression(self._sign * values).x
        if (turn := np.abs(rising - self._sign * values)).max() > _WOBBLE * np.ptp(values):
            raise InputError(
                f"The curve turns back near exposure {light[turn.argmax()]:.4g}, so it cannot be inverted."
            )
        self._logarithmic = bool(light[0] > 0)
        knots = np.log(light) if self._logarithmic else light
        steps = np.maximum(np.diff(rising), _LEAST_SLOPE * np.ptp(rising) * np.diff(knots) / np.ptp(knots))
        tilted = np.concatenate([[0], np.cumsum(steps)])
        rising = tilted + np.median(rising - tilted)
        self.exposure, self.recorded = light, self._sign * rising
        # Even tables, since searching the points at every pixel would cost more than restoring it.
        self._spans = (float(knots[0]), float(knots[-1])), (float(rising[0]), float(rising[-1]))
        self._forward = np.interp(np.linspace(*self._spans[0], _STEPS + 1), knots, rising)
        self._backward = np.interp(np.linspace(*self._spans[1], _STEPS + 1), rising, knots)
        inner = np.interp(rising[0] + np.ptp(rising) * np.array([0.02, 0.98]), rising, light)
        self._end_slopes = (np.abs(inner - light[[0, -1]]) / (0.02 * np.ptp(rising))).tolist()

    @classmethod
    def from_csv(
        cls, path: str | Path, column: str | int | None = None, *, log_exposure: bool | None = None
    ) -> CurveSensor:
        """Read a table whose first column is exposure.

        Parameters
        ----------
        column
            The name of the recorded values' column, or its number from 1. Needed if there are several.
        log_exposure
            Whether the exposures are base-10 logarithms, as on a film's datasheet. If left out they are, unless
            they span more than 12 or are headed "exposure" or "linear" and are never negative.
        """
        table = read_table(Path(path).expanduser())
        exposure = _exposure_column(table)
        points = table.values[:, [exposure, _column(table, column, exposure, path)]]
        light, values = points[~np.isnan(points).any(1)].T
        if log_exposure is None and len(light):
            named_linear = re.fullmatch(r"exposure|.*linear.*", table.names[exposure].lower()) and light.min() >= 0
            log_exposure = np.ptp(light) <= _DECADES and not named_linear
        try:
            with np.errstate(over="ignore"):
                return cls(10**light if log_exposure else light, values)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def record(self, exposure: np.ndarray) -> np.ndarray:
        inside = np.clip(exposure, float(self.exposure[0]), float(self.exposure[-1]))
        rising = look_up(self._forward, np.log(inside) if self._logarithmic else inside, self._spans[0])
        beyond = exposure - inside
        return self._sign * (
            rising + np.minimum(beyond, 0) / self._end_slopes[0] + np.maximum(beyond, 0) / self._end_slopes[1]
        )

    def expose(self, recorded: np.ndarray) -> np.ndarray:
        inside = np.clip(self._sign * recorded, *self._spans[1])
        knot, beyond = look_up(self._backward, inside, self._spans[1]), self._sign * recorded - inside
        extra = np.minimum(beyond, 0) * self._end_slopes[0] + np.maximum(beyond, 0) * self._end_slopes[1]
        return (np.exp(knot) if self._logarithmic else knot) + extra

    def __repr__(self) -> str:
        ends = (f"{self.exposure[end]:.3g} to {self.recorded[end]:.3g}" for end in (0, -1))
        return "CurveSensor({} points, taking exposure {} and {})".format(len(self.exposure), *ends)


def _exposure_column(table: Table) -> int:
    """Return the first column, unless exactly one other is headed as exposure."""
    named = [n for n, name in enumerate(table.names) if re.search(r"expos|^log[ _(10]*[eh]\b|^he?$", name.lower())]
    return named[0] if len(named) == 1 else 0


def _column(table: Table, column: str | int | None, exposure: int, path: str | Path) -> int:
    others = [n for n in range(len(table.names)) if n != exposure]
    names = {n: " ".join(table.names[n].casefold().split()) for n in others}
    found = others if column is None else [n for n in others if names[n] == " ".join(str(column).casefold().split())]
    found = found or [n for n in others if str(n + 1) == str(column)]
    if len(found) != 1:
        problem = f"has {len(others)} curves" if column is None else f"has no single column {column!r}"
        choices = ", ".join(repr(table.names[n] or n + 1) for n in others)
        raise InputError(f"{path} {problem}. Choose one of {choices}, as FILE:COLUMN or with column=.")
    return found[0]
