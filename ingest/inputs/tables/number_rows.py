"""Telling the rows of a table of numbers from the titles, headers, units, totals and notes around them."""

import itertools
import math
import re
import statistics
from typing import NamedTuple

import numpy as np

from attnlake.ingest.inputs.cells import is_gap, is_id, is_number, is_numeric, is_word, is_year, number
from attnlake.ingest.inputs.tables.table import TableRequest
from attnlake.store.errors import AttnlakeError

TOTAL = r"(?i)^(grand |sub ?-?)?(totals?|sum|summe|gesamt|mean|average|avg)\b\W*"
_ENDS_IN_NUMBER = re.compile(r"(^| )-?\d[\d.,]*$")


class GridRow(NamedTuple):
    place: int
    line: int
    cells: list[str]

    def cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    def is_title_over(self, header: "GridRow") -> bool:
        return self.filled < min(2, header.filled) or len(self.cells) < len(header.cells)


class NumberRows:
    """What the usual row of a table looks like, judged from a sample, and which rows are unlike it."""

    def __init__(self, sample: list[GridRow], delimiter: str | None, request: TableRequest) -> None:
        self._rows, self._request = [row for row in sample if any(map(is_number, row.cells))], request
        self.width = statistics.mode([len(row.cells) for row in reversed(self._rows)] or [0])
        numeric = (at for at in range(self.width) if is_numeric([row.cell(at) for row in self._rows]))
        self._numeric = list(itertools.islice(numeric, 100))
        if not self._numeric:
            raise AttnlakeError("It holds no numbers, or no column of mostly numbers. Check its --delimiter.")
        firsts = [row.cells[0] for row in self._rows if row.cells[0] and self._has_values(row)]
        self.opens_with_word = (
            request.has_ids or any(map(is_id, firsts)) or 2 * sum(map(is_word, firsts)) > len(firsts)
        )
        self._delimiter = delimiter
        self._ends_in_delimiter = not any(row.cell(self.width - 1) for row in self._rows)
        self.has_only_numbers = len(self._numeric) == min(self.width, 100)

    def find_header(self, top: list[GridRow], comments: list[GridRow]) -> tuple[GridRow | None, int]:
        """Return the row of names, if there is one, and the place of the first row of data."""
        top = self._after_preamble(top)
        asked, data = self._request.options.header, list(filter(self._is_data, top))
        if not data:
            raise AttnlakeError("No row of data is near its top. Pass over the rest with --skip-rows.")
        first = data[1] if len(data) > 1 and self._is_total(data[0], is_last=False) else data[0]
        if asked is False:
            return None, first.place
        names = self._rows_of_names(top[: top.index(data[0])], first)
        if self._holds_years(first) and (len(self._numeric) > 3 or not names):
            return first, first.place + 1
        doubtful = [row for row in names[1:] if any(map(_ENDS_IN_NUMBER.search, self._values(row)))]
        if doubtful and asked:
            return names[0], doubtful[0].place
        if doubtful:
            raise AttnlakeError(
                f"Line {doubtful[0].line} may be data or a header. Pass --header if it is data, or else "
                f"--skip-rows {doubtful[0].line - 1}."
            )
        if names:  # Of rows of names, units and tickers, take the one that has what is wanted, or the first.
            best = max(names, key=lambda row: (self._request.count_in(row.cells), len(set(row.cells))))
            return best, first.place
        commented = [row for row in map(self._uncommented, comments) if row.place < first.place]
        commented = [row for row in commented if self._could_name(row) and not any(map(is_number, row.cells))]
        if asked and (self._may_be_header(first) or not commented):
            return first, first.place + 1
        if commented:
            return max(reversed(commented), key=lambda row: self._request.count_in(row.cells)), first.place
        if self._may_be_header(first):
            raise AttnlakeError(f"Line {first.line} may be names or data. Pass --header or --no-header.")
        return None, first.place

    def find_end(self, bottom: list[GridRow]) -> int:
        """Return the place after the last row of data."""
        data = (
            row for row in reversed(bottom) if self._is_data(row) and not self._is_total(row, is_last=True)
        )
        return next(data, bottom[0]).place + 1

    def _rows_of_names(self, above: list[GridRow], first: GridRow) -> list[GridRow]:
        """Return the last unbroken run of rows that could name the columns."""
        rows = list(filter(self._could_name, above))
        if rows:
            return [
                row for count, row in enumerate(rows, 1) if rows[-1].place - row.place == len(rows) - count
            ]
        # R leaves its index unnamed. Between commas, a cell too many is as likely the rest of a number.
        if above and len(above[-1].cells) == self.width - 1 and self._delimiter != ",":
            is_numbered = first.cells[0] == "1" and first.line == 2
            if is_numbered or self._request.count_in(above[-1].cells):
                return [above[-1]._replace(cells=["", *above[-1].cells])]
        return []

    def _values(self, row: GridRow) -> list[str]:
        return [row.cell(index) for index in self._numeric]

    def _has_values(self, row: GridRow) -> bool:
        return not any(is_word(row.cell(index)) for index in self._numeric if index or self.width == 1)

    def _after_preamble(self, top: list[GridRow]) -> list[GridRow]:
        """Drop rows such as `Updated,2024`, if a blank line and then a header follow them."""
        for count, (last, row) in enumerate(itertools.pairwise(top[: len(top) // 2 + 1]), 1):
            if not is_word(last.cells[0]):
                break
            is_header = self._could_name(row) and (self._holds_years(row) or not self._is_data(row))
            if is_header and row.line > last.line + 1:
                if any(row.cells == above.cells for above in top[:count]):
                    raise AttnlakeError(
                        f"Line {row.line} repeats the header. Delete it, or pass --skip-rows {row.line - 1}."
                    )
                return top[count:]
        return top

    def _is_data(self, row: GridRow) -> bool:
        """Return whether a row is data. Gaps and typing slips are, so that they are refused and not lost."""
        values, opening = self._values(row), next(filter(None, row.cells))
        if opening.endswith(":") or (is_word(row.cells[0]) and not self.opens_with_word):
            is_spoiled_time = bool(re.search(r"^\d|\d{4}", opening)) and row.filled > 1
            return is_gap(opening) or (is_spoiled_time and self._has_values(row))
        if any(map(is_word, values)):
            has_date = any(re.match(r"\d{4}-\d\d", cell) for cell in row.cells[: self._numeric[0]])
            return any(map(is_number, values)) or (row.filled > 1 and (has_date or not is_word(opening)))
        if len(values) > 2 and not any(is_number(cell) or is_gap(cell) for cell in values):
            return False  # These are dates across the top.
        return any(values) or not is_word(opening) or (row.filled > 1 and len(row.cells) >= self.width)

    def _could_name(self, row: GridRow) -> bool:
        fits = len(row.cells) >= self.width - self._ends_in_delimiter and not any(row.cells[self.width :])
        return fits and any(self._values(row)) and (self.width == 1 or any(row.cells[1:]))

    def _holds_years(self, row: GridRow) -> bool:
        """Return whether a row has one year after another, over columns that hold no years."""
        years = [cell for cell in self._values(row) if cell and not is_word(cell)]
        if not all(map(is_year, years)) or set(np.diff(np.array(years, float))) not in ({1}, {-1}):
            return False
        below = [cell for other in self._rows if other.line > row.line for cell in self._values(other)]
        return 2 * sum(map(is_year, below)) <= len(below) and (len(years) > 3 or is_word(row.cells[0]))

    def _may_be_header(self, row: GridRow) -> bool:
        """Return whether a row has only whole numbers, which count the columns or are unlike them."""
        cells = {index: row.cell(index) for index in self._numeric if row.cell(index)}
        if not all(re.fullmatch(r"[0-9]{1,18}", cell) for cell in cells.values()) or len(self._rows) < 2:
            return False
        numbers, rest = list(map(int, cells.values())), [each for each in self._rows if each.line > row.line]
        counts = numbers == [*range(numbers[0], numbers[0] + len(numbers))] if numbers else False
        has_fractions = all(re.search(r"[.,]|e-", self._values(each)[-1]) for each in rest[:20])
        if counts and (numbers[0] < 2 or has_fractions) and (len(numbers) > 2 or numbers[0] == 0):
            return has_fractions or not row.cells[0] or len(numbers) > 2
        columns = [self._numbers(rest, index) for index in cells]
        are_years = len(numbers) > 1 and all(map(is_year, numbers))
        if are_years and not any(map(is_year, itertools.chain(*columns))):
            return True
        return (len(numbers) > 1 or any(map(is_year, numbers))) and all(
            len(below) > 2 and own - max(below) > max(np.ptp(below), abs(max(below)) / 2)
            for own, below in zip(numbers, columns, strict=True)
        )

    def _is_total(self, row: GridRow, is_last: bool) -> bool:
        """Return whether a row at an end of the table sums it up, and has not merely an id that sounds so."""
        label, others = next(filter(None, row.cells[:2]), ""), [each for each in self._rows if each != row]
        word = re.match(TOTAL, label)
        if not word or any(label in other.cells[:2] for other in others):
            return False
        if word[0] == label and is_last and not self._request.series_in_rows:
            return True
        own, column = sum(self._numbers([row], self._numeric[-1])), self._numbers(others, self._numeric[-1])
        return math.isclose(own, sum(column), rel_tol=1e-3) or (len(others) > 900 and own > sum(column))

    @staticmethod
    def _numbers(rows: list[GridRow], index: int) -> list[float]:
        cells = filter(is_number, (row.cell(index) for row in rows))
        return [number(cell, ".") or number(cell, ",") or 0 for cell in cells]

    def _uncommented(self, row: GridRow) -> GridRow:
        cells = [row.cells[0].lstrip("#% "), *(cell.rstrip(",") for cell in row.cells[1:])]
        return row._replace(cells=cells if cells[0] or len(cells) == self.width else cells[1:])
