"""Columns that were not recognised as a time, but look like a time that does not rise."""

import re
import shlex

import numpy as np
import polars as pl

from attnlake.ingest.inputs.series.clocks import Clock, number_clock, unreadable
from attnlake.store.errors import AttnlakeError

_LIKE_A_DATE = re.compile(
    r"\d+\D{1,4}\d+\D{1,4}\d+|\b\d{4}\D{1,3}\d|\d\D{1,3}\d{4}\b|\d.*[^\W\d]{3}.*\d{4}|[^\W\d]{3}\W+\d{4}\b"
)


def refuse_unread_clock(name: str, cells: pl.Series, has_clock: bool) -> None:
    """Refuse a table whose unused column suggests that the rows are not in time order.

    `cells` are the first cells of one series, in order. `has_clock` says that another column rises.
    """
    clock = number_clock(cells, name)
    if clock.times.count() >= 3:
        refuse_if_falling(clock, has_clock)
    elif cells.dtype == pl.String and not has_clock:
        texts = cells.drop_nulls().to_list()
        is_like = [len(text) < 40 and bool(_LIKE_A_DATE.search(text)) for text in texts]
        if len(set(texts)) > 2 and np.mean(is_like) > 0.8 and texts != sorted(texts):
            raise unreadable(name)


def refuse_if_falling(clock: Clock, has_clock: bool = False) -> None:
    """Refuse a count that mostly falls, and dates written as numbers that ever fall."""
    times = clock.times.drop_nulls().to_numpy()
    steps = np.diff(times)
    steps = steps[steps != 0]
    if len(steps) < 3:
        return
    falling = steps[steps < 0]
    # Measurements can be as large as a count of seconds, but they then vary by more than some decades would.
    is_date = clock.ticks_in_day is not None and np.abs(steps).max() < 3700 * clock.ticks_in_day
    is_even = len(falling) and np.mean(np.isclose(falling, np.median(falling), rtol=0.1)) > 0.7
    is_count = len(falling) == len(steps) or (len(falling) > 0.6 * len(steps) and is_even)
    if (is_date and len(falling)) or (is_count and not has_clock):
        raise AttnlakeError(
            f"{clock.name!r} looks like a time that does not rise. If it is the time, pass --time "
            f"{shlex.quote(clock.name)}, or --order reverse if the newest row is first. If the earliest "
            "is first, name the real time with --time, or pass --order file."
        )
