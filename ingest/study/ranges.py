"""Lists of whole numbers as users write them: `60,140` or `100:2000:100`."""

import operator
from collections.abc import Iterable

from attnlake.store.errors import AttnlakeError

LARGEST_N = 16_384
MOST_REALIZATIONS = 1_000_000

Numbers = str | int | Iterable[int]


def parse_numbers(value: Numbers, option: str, least: int, most: int = LARGEST_N) -> tuple[int, ...]:
    """Return the distinct numbers in rising order. A range includes its end.

    >>> parse_numbers("50:150:50, 60", "--lengths", least=2)
    (50, 60, 100, 150)
    """
    try:
        if isinstance(value, str):
            spans = [_span(item) for item in value.split(",")]
        else:
            numbers = map(operator.index, value if isinstance(value, Iterable) else [value])
            spans = [range(number, number + 1) for number in numbers]
    except (ValueError, TypeError) as error:
        raise AttnlakeError(
            f"{option} {value!r} is malformed. Write whole numbers, as 60,140, or an ascending "
            "START:STOP:STEP, as 100:2000:100."
        ) from error
    if not spans or any(span[0] < least or span[-1] > most for span in spans):
        raise AttnlakeError(f"{option} {value!r} is out of range. Give values from {least} to {most:,}.")
    return tuple(sorted({number for span in spans for number in span}))


def parse_lengths(value: Numbers) -> tuple[int, ...]:
    return parse_numbers(value, "--lengths", least=2)


def parse_realizations(value: Numbers) -> tuple[int, ...]:
    return parse_numbers(value, "--realization", least=0, most=MOST_REALIZATIONS)


def _span(item: str) -> range:
    match [int(number) for number in item.split(":")]:
        case [number]:
            return range(number, number + 1)
        case [start, stop] if start <= stop:
            return range(start, stop + 1)
        case [start, stop, step] if start <= stop and step > 0:
            return range(start, stop + 1, step)
    raise ValueError(item)


def parse_widths(value: Numbers | None) -> tuple[int, ...]:
    return () if value is None else parse_numbers(value, "--lookback", least=1)


def lengths_up_to(n: int) -> str:
    """Suggest a value for --lengths whose largest length is at most n.

    >>> lengths_up_to(914)
    '100:900:100'
    """
    step = next((step for step in (100, 50, 10) if n >= 3 * step), None)
    return f"{step}:{n // step * step}:{step}" if step else str(n)
