"""The choices of a restore, other than its model. Python, the command line, job files and the record all use these."""

from dataclasses import dataclass
from typing import get_args

from tilerestore.choices import Domain, Dust, Frame, Method, WhiteBalance, optional
from tilerestore.errors import InputError, checked_choice, checked_count, checked_number, checked_share


@dataclass(frozen=True, kw_only=True)
class RestoreSettings:
    """How to restore.

    Parameters
    ----------
    method
        `particle` is a trained guide and then a particle scan; `iterative` is the guide alone, and is faster.
        `bootstrap` is Sadhar and Rajagopalan's filter, and `wiener` is their comparator.
    strength
        The share of the blur to remove, from 0 to 1.
    keep_grain
        The share of the noise to leave, from 0 to 1. Unless given it is 0, or 0.5 for a film's positive.
    domain
        `input` keeps the scan's encoding; `exposure` is linear light; `display` is an sRGB positive.
    white_balance
        For `display`: `auto`, `none`, or a gain for each channel, as `R,G,B`.
    exposure
        For `display`: stops to add to the metered exposure.
    dust
        `infrared` repairs what a scanner's infrared shows, and is the default for film that has it. `auto` finds
        specks even without infrared, but a speck may be a star. `none` leaves dust.
    frame
        The picture's area as `X,Y,WIDTH,HEIGHT`. Nothing outside it is measured. `auto` finds a film's.
    crop
        Write only the frame.
    particles
        How many: 16 for `particle` and 200 for `bootstrap` unless given.
    seed
        With each pixel's position, fixes the particles' random numbers.
    """

    method: Method = "particle"
    strength: float = optional(1.0)
    keep_grain: float | None = optional(None)
    domain: Domain = "input"
    white_balance: WhiteBalance = "auto"
    exposure: float = 0.0
    dust: Dust | None = optional(None)
    frame: Frame = optional("auto")
    crop: bool = optional(False)
    particles: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        checked_choice("method", self.method, get_args(Method))
        checked_choice("domain", self.domain, get_args(Domain))
        checked_share("strength", self.strength)
        checked_share("keep_grain", self.keep_grain or 0)
        checked_choice("dust", self.dust or "none", get_args(Dust))
        checked_number("exposure", self.exposure, least=-30, most=30)
        checked_count("seed", self.seed, 0, 2**53)
        is_balanced = isinstance(self.white_balance, str) and self.white_balance == "auto"
        if self.domain != "display" and (self.exposure or not is_balanced):
            raise InputError("white_balance and exposure are for the display domain. Choose that, or leave them out.")
