"""From the options to the samples, with a note of all that was read and left out."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from attnlake.ingest import files
from attnlake.ingest.inputs.sample import Sample, Values
from attnlake.ingest.inputs.series import windows
from attnlake.ingest.inputs.series.choice import choose_tracks
from attnlake.ingest.inputs.series.formats import read_table
from attnlake.ingest.inputs.series.table import Indices
from attnlake.ingest.inputs.series.tracks import Tracks
from attnlake.ingest.inputs.series.values import numbers
from attnlake.ingest.inputs.series.windows import Cut, Window
from attnlake.ingest.study.options import SeriesOptions
from attnlake.store.definitions import kinds
from attnlake.store.definitions.records import Family
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import digest
from attnlake.store.wording import abridge

log = logging.getLogger("attnlake")


def read_series(options: SeriesOptions) -> list[Sample]:
    path = Path(options.series) if isinstance(options.series, str | Path) else None
    file = path.name if path else "the array"
    name = options.name or (files.unpacked(path).stem if path else "series")
    try:
        tracks = choose_tracks(read_table(options), options)
        families = [(name, tracks.columns)]
        if len(tracks.columns) > 1 and not options.channels:
            families = [(f"{name}:{tracks.table.names[column]}", [column]) for column in tracks.columns]
        return [sample for each in families for sample in _Reading(*each, tracks, file, options).samples()]
    except AttnlakeError as error:
        raise AttnlakeError(f"Cannot use {path or file}. {error}") from error


@dataclass(frozen=True)
class _Reading:
    """Of one family."""

    name: str
    columns: list[int]
    tracks: Tracks
    file: str
    options: SeriesOptions

    def samples(self) -> list[Sample]:
        self._check_gaps()
        cut = windows.cut(self._values, self.tracks.series, self.tracks.order.places, self.options)
        taken = dict.fromkeys(window.series for window in cut.taken)
        fields = {series: self.tracks.fields(series, self.columns) for series in taken}
        samples = [
            replace(self._sample(realization, window), fields=fields[window.series])
            for realization, window in enumerate(cut.taken)
        ]
        self._note(cut, samples)
        return samples

    @cached_property
    def _values(self) -> Values:
        each = [numbers(self.tracks.column(index), self.tracks.table, self.options) for index in self.columns]
        return np.column_stack(each) if len(each) > 1 else each[0][:, None]

    @cached_property
    def _range(self) -> tuple[Values, Values]:
        return np.nanmin(self._values, axis=0), np.nanmax(self._values, axis=0)

    @cached_property
    def _table_digest(self) -> str:
        """It is the same for all columns of one table, whatever the file is called."""
        return digest(self.tracks.table.names, repr(self.tracks.table.sample))

    @property
    def _label(self) -> str:
        if self.options.rows:
            return "the rows"
        return "column " + ", ".join(repr(self.tracks.table.names[index]) for index in self.columns)

    def _check_gaps(self) -> None:
        if (gaps := np.isnan(self._values).any(axis=1)).any():
            rows = _runs(self.tracks.rows[gaps])
            where = f"{gaps.sum():,} gaps (empty, NA, infinite or --missing) in {self._label}, in rows {rows}"
            if self.options.gaps == "refuse":
                raise AttnlakeError(f"It has {where}. Pass --gaps drop or --gaps interpolate.")
            if self.options.gaps == "drop" and self.options.season:
                raise AttnlakeError(
                    f"It has {where}. Dropping them would shift the --season. Pass --gaps interpolate."
                )
            log.warning("%s %s.", "Dropped" if self.options.gaps == "drop" else "Interpolated", where)

    def _sample(self, realization: int, window: Window) -> Sample:
        first, last = self.tracks.rows[window.places[[0, -1]]]
        rows = f"row {first}" if first == last else f"rows {first}–{last}"
        parts = [
            self.file,
            "" if self.options.rows else self._label,
            self.tracks.name(window.series),
            rows,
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
        return replace(sample, observed=self._values[window.places], record=record)

    def _note(self, cut: Cut, samples: list[Sample]) -> None:
        if len(cut.unfilled):
            log.warning(
                "Dropped rows %s: gaps at an end cannot be interpolated.",
                _runs(self.tracks.rows[cut.unfilled]),
            )
        if cut.short:
            names = (self.tracks.name(series) or f"series {series + 1}" for series in cut.short[:6])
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
    """
    >>> _runs(np.array([2, 3, 4, 9]))
    '2–4, 9'
    """
    rows = np.unique(rows)
    starts = np.flatnonzero(np.diff(rows, prepend=-1) != 1)
    ends = zip(rows[starts].tolist(), rows[np.append(starts[1:], 0) - 1].tolist(), strict=True)
    return abridge(first if first == last else f"{first}–{last}" for first, last in ends)
