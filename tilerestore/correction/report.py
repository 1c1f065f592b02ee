"""How well a corrector did on pixels that it was not fitted to."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tilerestore.display import Described

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Report(Described):
    """Held-out scores, and maps of them over the reference.

    Attributes
    ----------
    error_before, error_after
        RMS error in the reference's units. "Before" is the capture, registered and with each channel's best gain and
        offset.
    coverage
        The share of the reference that the capture shows. The rest is NaN in corrected images.
    error_map, residual_map, coverage_map
        The error after; the displacement that registration left, in pixels; and what is covered. NaN is unknown.
    crops
        The middle of one pair before, after and as the reference: (3, channel, y, x).
    error_elsewhere
        The error on whole pairs that a fit did not see, or None if there were too few pairs to tell. This is what to
        expect on other pictures: `error_after` is on the same ones.
    failed_map
        1 where registration failed, 0 where it held, and NaN where the reference has no detail to tell by.
    """

    error_before: float
    error_after: float
    coverage: float
    error_map: np.ndarray
    residual_map: np.ndarray | None
    coverage_map: np.ndarray
    crops: np.ndarray
    error_elsewhere: float | None = None
    failed_map: np.ndarray | None = None

    @property
    def unregistered(self) -> float | None:
        """The share of the reference's detailed parts where registration failed."""
        return None if self.failed_map is None else float(np.nanmean(self.failed_map))

    @property
    def gain_db(self) -> float:
        return 20 * math.log10(max(self.error_before, 1e-30) / max(self.error_after, 1e-30))

    @property
    def registration_residual(self) -> float | None:
        """The median of `residual_map`, or None if the pairs were not registered."""
        return None if self.residual_map is None else float(np.nanmedian(self.residual_map))

    def facts(self) -> dict[str, str]:
        residual = self.registration_residual
        errors = f"{self.error_before:.3g} if only aligned and levelled, {self.error_after:.3g} corrected"
        registration = "not used" if residual is None else f"{residual:.2f} px residual"
        registration += f", but it failed in {self.unregistered:.1%} of the area" if self.unregistered else ""
        unknown = "cannot be told from these pairs; that takes three or more different pictures"
        return {
            "held-out error": f"{errors} ({self.gain_db:+.1f} dB), as RMS in the reference's values, on these pictures",
            "on other pictures": unknown if self.error_elsewhere is None else f"about {self.error_elsewhere:.3g}",
            "registration": registration,
            "coverage": f"{self.coverage:.1%} of the reference",
        }

    def plot(self, figure: Figure | None = None) -> Figure:
        """Draw the crops and the maps. Save the result with its `savefig`."""
        from matplotlib.figure import Figure

        figure = figure or Figure(figsize=(11, 7.4), layout="constrained")
        top, bottom = figure.subplots(2, 3)
        low, high = np.nanmin(self.crops[2]), np.nanmax(self.crops[2])
        errors = (f" (error {self.error_before:.3g})", f" (error {self.error_after:.3g})", "")
        for axes, crop, title, error in zip(
            top, self.crops, ("only aligned and levelled", "corrected", "reference"), errors
        ):
            shown = np.clip(np.nan_to_num(crop - low) / ((high - low) or 1), 0, 1)
            axes.imshow(np.moveaxis(shown, 0, -1) if len(crop) == 3 else shown[0], cmap="gray", vmin=0, vmax=1)
            axes.set(title=title + error, xticks=[], yticks=[])
        maps = {
            "held-out error": self.error_map,
            "registration residual, px": self.residual_map,
            "coverage": self.coverage_map,
        }
        for axes, (title, values) in zip(bottom, maps.items()):
            axes.set(title=title, xticks=[], yticks=[], facecolor="lightgrey")
            if values is not None:
                figure.colorbar(
                    axes.imshow(values.astype(float), vmin=0, vmax=np.nanquantile(values.astype(float), 0.99) or 1),
                    shrink=0.8,
                )
        if self.failed_map is not None and self.unregistered:
            bottom[1].imshow((self.failed_map == 1)[..., None] * np.array([1.0, 0, 0, 1]))
            bottom[1].set(title="registration residual, px; red where it failed")
        return figure
