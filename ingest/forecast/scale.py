"""Scaling a series for a forecast by its past alone, so that no later value leaks to the model."""

from dataclasses import dataclass

import numpy as np

from attnlake.ingest.inputs.sample import LOWEST_STATE, STATE_RANGE, States, Values, quantize

OWN_PAST = "past"
_ROOM = 0.4
"""The share of the past's range that is left free on each side, which puts the past on states 250 to 750."""


@dataclass(frozen=True)
class ForecastScale:
    """The linear map from a series' values to states that one forecast uses."""

    scale: str
    """The name of the scale: `past`, or the user's own `--scale`."""
    low: float
    high: float
    """The values that become states 50 and 950."""

    def state_of(self, value: float) -> int:
        """Return the nearest of the states 0 to 999 that a forecast covers."""
        if self.high == self.low:
            return 500 if value == self.low else 999 if value > self.low else 0
        share = (value - self.low) / (self.high - self.low)
        return int(np.clip(round(LOWEST_STATE + share * STATE_RANGE), 0, 999))


def scaled_past(past: Values, scale: str | None) -> tuple[States, ForecastScale]:
    """Return the past's states and their scale. That is `scale` if it needs no later value.

    A gap (NaN) between two values is interpolated. After the last value, that value is repeated.

    >>> scaled_past(np.array([10.0, np.nan, 20.0, np.nan]), "window")[0].ravel().tolist()
    [250, 500, 750, 750]
    """
    known = np.flatnonzero(~np.isnan(past))
    filled = np.interp(np.arange(len(past)), known, past[known])
    match (scale or "").split(":"):
        case ["first", count] if int(count) <= len(past):
            first = filled[: int(count)]
            chosen = ForecastScale(str(scale), float(first.min()), float(first.max()))
        case [low, high] if low != "first":
            chosen = ForecastScale(str(scale), float(low), float(high))
        case _:
            room = _ROOM * np.ptp(filled)
            chosen = ForecastScale(OWN_PAST, float(filled.min() - room), float(filled.max() + room))
    return quantize(filled[:, None], np.array([chosen.low]), np.array([chosen.high])), chosen
