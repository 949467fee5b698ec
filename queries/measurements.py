"""Reading a lake for `compare` and `detect`: its keys, their labels, and their measurements."""

import os
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs
from numpy.typing import DTypeLike, NDArray

from attnlake.queries.results import with_plain_numbers
from attnlake.queries.snapshot import Snapshot
from attnlake.queries.stored import identifier, quote
from attnlake.store.definitions.columns import INTEGER, ITEM
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import Key
from attnlake.store.memory import release_freed_memory

_KEY = list(Key._fields)
_KEY_LABELS = {
    "model": "model",
    "family": "family",
    "realization": "realization",
    "chaotic": "complexity_rank = 7",
    "complexity_rank": "complexity_rank",
}
_ANSWER_LABELS = ("correct", "f1", "ended")
_FEATURE_VIEWS = (
    "layer_diagnostics",
    "layer_baselines",
    "layer_svd",
    "variant_diagnostics",
    "head_stats",
    "head_diagnostics",
    "scores",
    "input_sizes",
    "internal.answer_measures",
    "internal.readout_measures",
)
_FEATURE_TABLES = ("diagnostics", "baselines", "numeric_diagnostics", *_FEATURE_VIEWS)
"""The stored tables behind `_FEATURE_VIEWS`. Most have their views' names."""
_SIBLING = """
    case
        when contains(read_as, ':')
            and (is_text and not is_whole or contains(origin, split_part(read_as, ':', -1) || ''''))
        then split_part(read_as, ':', 1) || ' ' || realization || ' ' || split_part(origin, ', ', 1)
    end"""
"""The SQL that pairs the families of one file's columns by the names that they were read under. It works even
where the records' hashes are missing, as in an older lake, or were taken before and after an edit."""
_PLACE = ["layer", "head"]
_ROW = "matrix row"
_ROWS_AT_ONCE = 2**17
_BYTES_IN_MEMORY = 2**26
_Values = NDArray[np.float64]


class _Name(NamedTuple):
    feature: str
    layer: int | None = None
    head: int | None = None


_Places = dict[tuple[int | None, int | None], _Values]
"""One measure's column for each layer and head."""


class _ColumnFile:
    """Columns of numbers, which move from memory to a temporary file once they are large."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115  # The next line closes it.
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()

    def add(self, values: _Values) -> "StoredColumn":
        column = StoredColumn(self, self._file.seek(0, os.SEEK_END), values.nbytes)
        self._file.write(values.tobytes())
        return column

    def read(self, start: int, size: int) -> _Values:
        with self._lock:
            self._file.seek(start)
            return np.frombuffer(self._file.read(size))


@dataclass(frozen=True)
class StoredColumn:
    """One measurement of every key, which is read from its file whenever NumPy asks for it."""

    file: _ColumnFile
    start: int
    size: int

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> _Values:
        return np.array(self.file.read(self.start, self.size), dtype, copy=copy)


class Measurements:
    def __init__(self, snapshot: Snapshot, selected: pl.DataFrame) -> None:
        self._snapshot, self._selected = snapshot, selected

    def keys(self) -> pl.DataFrame:
        """Return the selected keys.

        Keys with the same `record` or `sibling` come from the same rows of a user's table. Keys with the same
        `series` are windows of one series or document.
        """
        keys = self._query(
            self._selected,
            f"""
            select
                model, family, realization, n, prompt_id, is_whole, is_text, is_control,
                family || ' ' || realization as source, record, {_SIBLING} as sibling, series,
                (capture_id, n) in (select (capture_id, n) from stored.diagnostics)
                    or capture_id in (select capture_id from captures where not has_spectra) as is_computed,
                response_n
            from chosen
            natural join internal.prompts
            natural join input_sizes
            join stored.families using (family)
            join stored.sources using (family, realization)
            left join internal.windows using (family, realization)
            order by model, family, realization, n""",
        )
        waiting = self._snapshot.waiting.for_any_table(_FEATURE_TABLES).select(*_KEY, is_waiting=True)
        return keys.join(waiting, on=_KEY, how="left", maintain_order="left")

    def texts(self, keys: pl.DataFrame) -> pl.Series:
        """Return each key's text, which is empty if a repair has set it aside."""
        query = f"""select coalesce(text, '') from chosen natural left join texts order by "{_ROW}\""""
        return self._query(keys, query).to_series()

    def settings(self) -> pl.DataFrame:
        """Return, for each model, the settings that should be equal in models that are compared."""
        return self._snapshot.sql(
            """
            select
                model, to_json(any_value(lead))::varchar as leads, any_value(models.pool) as pooling,
                any_value(models.dtype) as dtypes,
                coalesce(any_value(models.layers)::varchar, 'all ' || max(len(captures.layers))) as layers
            from models join captures using (model)
            group by model order by model"""
        )

    def label_names(self) -> list[str]:
        names = self._snapshot.sql(
            "select tag from tags union select field from records union select label from labels order by all"
        )
        return [*_KEY_LABELS, *_ANSWER_LABELS, *names.to_series()]

    def label(self, name: str, keys: pl.DataFrame) -> pl.DataFrame | None:
        """Return each key's `value` of the label, as text, and its `number`, or None if no key has one."""
        found = {
            source: values
            for source, query in _label_queries(name).items()
            if (values := self._query(keys, f'{query} order by "{_ROW}"'))["value"].count()
        }
        if len({tuple(values["value"]) for values in found.values()}) > 1:
            spellings = " or ".join(f"{source}.{name}" for source in found)
            raise AttnlakeError(f"{name!r} has several meanings for these keys. Write {spellings}.")
        return next(iter(found.values()), None)

    def all_labels(self, keys: pl.DataFrame, taken: Collection[str]) -> pl.DataFrame:
        """Return the columns of `results` for the grades, labels, tags and fields that some key has.

        A name that is `taken` starts with its place, as in `records.layer`.
        """
        names = {name: name for name in _ANSWER_LABELS} | {
            each.name: f"{each.place}.{each.label}" if each.name in taken else each.name
            for each in self._snapshot.label_columns
        }
        columns = ", ".join(f"results.{identifier(name)} as {identifier(new)}" for name, new in names.items())
        query = (
            f'select {columns} from chosen join results using ({", ".join(_KEY)}) order by chosen."{_ROW}"'
        )
        return pl.DataFrame([column for column in self._query(keys, query) if column.count()])

    def features(self, keys: pl.DataFrame) -> tuple[pl.DataFrame, list[StoredColumn]]:
        """Return the `feature, layer, head` of each column, and the columns, with NaN for gaps."""
        own = {f'user_tables."{name}"': f"{name}." for name in self._snapshot.user_tables}
        file = _ColumnFile()
        columns = [(_Name("n"), file.add(keys["n"].cast(pl.Float64).to_numpy()))]
        for view, prefix in (dict.fromkeys(_FEATURE_VIEWS, "") | own).items():
            for query in self._feature_queries(view, keys):
                found = _columns(
                    self._batches(keys, query), prefix, keys.height, view == "variant_diagnostics"
                )
                columns += [(name, file.add(values)) for name, values in found]
            release_freed_memory()
        return _names(name for name, _ in columns), [values for _, values in columns]

    def measures(self, view: str, columns: str, keys: pl.DataFrame) -> tuple[pl.DataFrame, _Values]:
        """Return some columns of one view, named as in `features`, as a (key, column) matrix.

        `columns` is a select list in SQL.
        """
        batches = self._batches(keys, f'select "{_ROW}", {columns} from chosen natural join {view}')
        found = list(_columns(batches, "", keys.height))
        matrix = np.column_stack([np.empty((keys.height, 0)), *(values for _, values in found)])
        return _names(name for name, _ in found), matrix

    def _feature_queries(self, view: str, keys: pl.DataFrame) -> list[str]:
        """Return the queries that read a view. A view of heads is large, so each measure gets one."""

        def without(columns: Iterable[str]) -> str:
            left_out = ", ".join(map(identifier, [*_KEY, *columns]))
            return f"select * exclude ({left_out}) from chosen natural join {view}"

        no_rows = self._query(keys, f"{without([])} limit 0")
        if no_rows.schema.get(ITEM) == INTEGER:  # Several rows for one layer are no single measurement.
            return []
        if "head" not in _place_columns(no_rows):
            return [without([])]
        measures = _measure_columns(no_rows)
        return [without(set(measures) - {measure}) for measure in measures]

    def _query(self, keys: pl.DataFrame, query: str) -> pl.DataFrame:
        """Run a query that sees the keys as the table `chosen`, each with its row in the matrix."""
        self._choose(keys)
        return self._snapshot.sql(query)

    def _batches(self, keys: pl.DataFrame, query: str) -> Iterator[pl.DataFrame]:
        """Run a query as `_query` does, and yield its rows a batch at a time."""
        self._choose(keys)
        with self._snapshot.querying(query) as result:
            for batch in result.to_arrow_reader(_ROWS_AT_ONCE):
                yield with_plain_numbers(pl.DataFrame(batch))

    def _choose(self, keys: pl.DataFrame) -> None:
        self._snapshot.connection.register("chosen", keys.select(_KEY).with_row_index(_ROW).to_arrow())


def _label_queries(name: str) -> dict[str, str]:
    """Return a query for each place where a label could be: `keys`, `tags`, `records` and so on."""
    as_number = "case when isfinite(try_cast(value as double)) then value::double end as number"
    tag, field, label = (quote(name.removeprefix(prefix)) for prefix in ("tags.", "records.", "labels."))
    queries = {
        "tags": f"select value, {as_number} from chosen natural left join (from tags where tag = {tag})",
        "records": f"select value, number from chosen natural left join (from records where field = {field})",
        "labels": f"select value, number from chosen natural left join (from labels where label = {label})",
    }
    if (column := name.removeprefix("answers.")) in _ANSWER_LABELS:
        queries["answers"] = (
            f"select {column}::varchar as value, {as_number} from chosen natural left join answers"
        )
    if (own_name := name.removeprefix("keys.")) not in _KEY_LABELS:
        return queries
    value = f"({_KEY_LABELS[own_name]})::varchar as value"
    own = f"select {value}, {as_number} from chosen join families using (family)"
    return {"keys": own} | queries


def _columns(
    batches: Iterator[pl.DataFrame], prefix: str, keys: int, has_variants: bool = False
) -> Iterator[tuple[_Name, _Values]]:
    """Yield each measure's columns. A measure of whole layers also gets its mean over them."""
    found: dict[tuple[str, str], _Places] = defaultdict(lambda: defaultdict(lambda: np.full(keys, np.nan)))
    for rows in batches:
        where, measures = _place_columns(rows), _measure_columns(rows)
        rows = rows.with_columns(map(_finite, measures))
        groups = {"opening": pl.col("variant") + "_" if has_variants else pl.lit(prefix)}
        groups |= {name: pl.col(name) if name in where else pl.lit(None, pl.Int32) for name in _PLACE}
        places = rows.select(_ROW, **groups).with_row_index().group_by(*groups).agg("index")
        key_rows, numbers = rows[_ROW].to_numpy(), {measure: rows[measure].to_numpy() for measure in measures}
        for (opening, layer, head), index in zip(places.select(*groups).rows(), places["index"], strict=True):
            own = index.to_numpy()
            for measure in measures:
                found[opening, measure][layer, head][key_rows[own]] = numbers[measure][own]
    for opening, measure in sorted(found, key=lambda name: name[0].removesuffix("_")):
        columns = found[opening, measure]
        in_order = sorted(columns, key=lambda place: (place[0] or 0, place[1] or 0))
        if all(layer is not None and head is None for layer, head in in_order):
            columns[None, None] = _mean([columns[place] for place in in_order])
            in_order.insert(0, (None, None))
        for place in in_order:
            if not np.isnan(columns[place]).all():
                yield _Name(opening + measure, *place), columns[place]


def _place_columns(rows: pl.DataFrame) -> list[str]:
    # A user's measure may be called `head`, but it is then a float.
    return [column for column in _PLACE if column in rows.columns and rows[column].dtype.is_integer()]


def _measure_columns(rows: pl.DataFrame) -> list[str]:
    return rows.drop(_ROW, *_place_columns(rows), cs.string() | cs.list()).columns


def _mean(layers: list[_Values]) -> _Values:
    """Return each key's mean over the layers that it has."""
    counts = np.isfinite(layers).sum(axis=0)
    return np.asarray(np.nansum(layers, axis=0) / np.where(counts, counts, np.nan))


def _names(names: Iterable[_Name]) -> pl.DataFrame:
    schema = {"feature": pl.String(), "layer": INTEGER, "head": INTEGER}
    return pl.DataFrame(list(map(tuple, names)), schema, orient="row")


def _finite(column: str) -> pl.Expr:
    number = pl.col(column).cast(pl.Float64)
    return pl.when(number.is_finite()).then(number)
