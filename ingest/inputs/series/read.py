"""Reading a user's series into samples, with a note of all that was read and left out."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from attnlake.ingest import files
from attnlake.ingest.inputs.cells import is_number
from attnlake.ingest.inputs.sample import Sample, Values
from attnlake.ingest.inputs.series import windows
from attnlake.ingest.inputs.series.choice import choose_layout
from attnlake.ingest.inputs.series.layout import SeriesLayout
from attnlake.ingest.inputs.series.skipped_steps import skipped_steps
from attnlake.ingest.inputs.series.values import declared_codes, numbers
from attnlake.ingest.inputs.series.windows import Cut, Window
from attnlake.ingest.inputs.tables.formats import read_table
from attnlake.ingest.inputs.tables.table import Indices, TableRequest
from attnlake.ingest.study.option import listed
from attnlake.ingest.study.options import SeriesOptions
from attnlake.store.definitions import kinds
from attnlake.store.definitions.records import Family
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import digest
from attnlake.store.wording import abridge, counted

log = logging.getLogger("attnlake")


def read_series(options: SeriesOptions) -> list[Sample]:
    path = Path(options.series) if isinstance(options.series, str | Path) else None
    file = path.name if path else "the array"
    name = options.name or (files.stem_of(path) if path else "series")
    try:
        layout = choose_layout(read_table(options.series, _request(options)), options)
        families = [(name, layout.columns)]
        if len(layout.columns) > 1 and not options.channels:
            families = [(f"{name}:{layout.table.names[column]}", [column]) for column in layout.columns]
        return [sample for each in families for sample in _Reading(*each, layout, file, options).samples()]
    except AttnlakeError as error:
        raise AttnlakeError(f"Cannot use {path or file}. {error}") from error


def _request(options: SeriesOptions) -> TableRequest:
    named = [str(name) for name in (*listed(options.column or ()), options.group, options.time) if name]
    gap_words = [code for code in declared_codes(options) if not is_number(code)]
    has_ids = options.rows or bool(options.group)
    return TableRequest(
        options, named, of_numbers=True, series_in_rows=options.rows, has_ids=has_ids, gap_words=gap_words
    )


@dataclass(frozen=True)
class _Reading:
    """The reading of one family from some columns of a table."""

    name: str
    columns: list[int]
    layout: SeriesLayout
    file: str
    options: SeriesOptions

    def samples(self) -> list[Sample]:
        self._check_gaps()
        series, places = self.layout.series, self.layout.order.places
        at = self._skipped_places
        if at.size:  # Each skipped step becomes a gap, put after all the real values.
            series = np.concatenate([series, series[places[at]]])
            places = np.insert(places, at, np.arange(len(places), len(series)))
        cut = windows.cut(self._with_skipped, series, places, self.options)
        taken = dict.fromkeys(window.series for window in cut.taken)
        fields = {series: self.layout.fields(series, self.columns) for series in taken}
        samples = [
            replace(self._sample(realization, window), fields=fields[window.series])
            for realization, window in enumerate(cut.taken)
        ]
        self._note(cut, samples)
        return samples

    @cached_property
    def _values(self) -> Values:
        each = [numbers(self.layout.column(index), self.layout.table, self.options) for index in self.columns]
        return np.column_stack(each) if len(each) > 1 else each[0][:, None]

    @cached_property
    def _skipped_places(self) -> Indices:
        """Return, for each time step to be interpolated, the position in the order before which it goes."""
        order = self.layout.order
        found = [skipped_steps(clock, self.layout.series, order.places) for clock in order.clocks]
        positions, counts = min(found, key=lambda each: each[1].sum(), default=(order.places[:0],) * 2)
        if total := int(counts.sum()):
            rows = _runs(self.layout.rows[order.places[positions]])
            where = f"{counted(total, 'missing time step')} by {order.clocks[0].name!r}, before rows {rows}"
            self._deal_with_gaps(where, " If that is not its time, see --time and --order file.")
            if self.options.gaps == "interpolate" and total > len(order.places):
                raise AttnlakeError(f"It has {where}, and only {len(order.places):,} rows. Pass --gaps drop.")
        return np.repeat(positions, counts) if self.options.gaps == "interpolate" else positions[:0]

    @cached_property
    def _with_skipped(self) -> Values:
        count = len(self._skipped_places)
        return np.pad(self._values, [(0, count), (0, 0)], constant_values=np.nan) if count else self._values

    def _rows(self, places: Indices) -> Indices:
        """Return the rows of those places that are in the file."""
        return np.asarray(self.layout.rows[places[places < len(self._values)]])

    @cached_property
    def _range(self) -> tuple[Values, Values]:
        return np.nanmin(self._values, axis=0), np.nanmax(self._values, axis=0)

    @cached_property
    def _table_digest(self) -> str:
        """Return a hash that is the same for all columns of one table, whatever the file is called."""
        return digest(self.layout.table.names, repr(self.layout.table.sample))

    @property
    def _label(self) -> str:
        if self.options.rows:
            return "the rows"
        return "column " + ", ".join(repr(self.layout.table.names[index]) for index in self.columns)

    def _check_gaps(self) -> None:
        if (gaps := np.isnan(self._values).any(axis=1)).any():
            rows = _runs(self.layout.rows[gaps])
            count = counted(int(gaps.sum()), "gap")
            self._deal_with_gaps(
                f"{count} (blank, NA, infinite or --missing) in {self._label}, in rows {rows}"
            )

    def _deal_with_gaps(self, where: str, advice: str = "") -> None:
        if self.options.gaps == "refuse":
            raise AttnlakeError(f"It has {where}. Pass --gaps drop or --gaps interpolate.{advice}")
        if self.options.gaps == "drop" and self.options.season:
            raise AttnlakeError(
                f"It has {where}. Dropping them would shift the --season. Pass --gaps interpolate."
            )
        log.warning("%s %s.", "Dropped" if self.options.gaps == "drop" else "Interpolated", where)

    def _sample(self, realization: int, window: Window) -> Sample:
        first, last = rows[[0, -1]] if (rows := self._rows(window.places)).size else (0, 0)
        span = f"row {first}" if first == last else f"rows {first}–{last}"
        parts = [
            self.file,
            "" if self.options.rows else self._label,
            self.layout.name(window.series),
            span,
        ]
        family = Family(
            name=self.name,
            kind=kinds.SERIES,
            channels=len(self.columns),
            scale=self.options.scale,
            season=self.options.season,
        )
        ends = windows.ends_of(window.values, self._range, self.options)
        sample = Sample.quantized(family, realization, window.values, ", ".join(filter(None, parts)), ends)
        record = digest(self._table_digest, int(first), int(last))
        return replace(sample, observed=self._with_skipped[window.places], record=record)

    def _note(self, cut: Cut, samples: list[Sample]) -> None:
        if len(cut.unfilled):
            log.warning(
                "Dropped rows %s: gaps at an end cannot be interpolated.",
                _runs(self._rows(cut.unfilled)),
            )
        if cut.short:
            names = (self.layout.name(series) or f"series {series + 1}" for series in cut.short[:6])
            log.warning(
                "Left out %s series, as too short for a window: %s.", f"{len(cut.short):,}", abridge(names)
            )
        used = sum(len(window.places) for window in cut.taken)
        low, high = self._range
        log.info(
            "Read %s of %s as %r: %s values, from %g to %g. Took %d of %d windows, of up to %s values.%s",
            self._label,
            self.file,
            self.name,
            f"{len(self._values):,}",
            low.min(),
            high.max(),
            len(cut.taken),
            cut.count,
            f"{max(len(window.places) for window in cut.taken):,}",
            " --realizations takes more." if len(cut.taken) < cut.count else "",
        )
        if self.options.scale not in ("window", "shared"):
            clipped = sum(len(sample.clipped) for sample in samples)
            log.log(
                logging.WARNING if clipped else logging.INFO,
                "Clipped %s of the %s values of %r, which lie outside --scale %s.",
                f"{clipped:,}",
                f"{used * len(self.columns):,}",
                self.name,
                self.options.scale,
            )


def _runs(rows: Indices) -> str:
    """Return row numbers as ranges.

    >>> _runs(np.array([2, 3, 4, 9]))
    '2–4, 9'
    """
    rows = np.unique(rows)
    starts = np.flatnonzero(np.diff(rows, prepend=-1) != 1)
    ends = zip(rows[starts].tolist(), rows[np.append(starts[1:], 0) - 1].tolist(), strict=True)
    return abridge(first if first == last else f"{first}–{last}" for first, last in ends)
