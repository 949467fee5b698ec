"""Reading a lake for `compare` and `detect`: its keys, their labels, and their measurements as a matrix."""

from collections.abc import Collection, Iterator

import numpy as np
import polars as pl
import polars.selectors as cs
from numpy.typing import NDArray

from attnlake.queries.snapshot import Snapshot
from attnlake.queries.stored import identifier, quote
from attnlake.store.definitions.columns import INTEGER, ITEM
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import Key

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
_ROW, _COLUMN = "matrix row", "matrix column"
_Block = tuple[pl.DataFrame, NDArray[np.float64]]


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
                (capture_id, n) in (select (capture_id, n) from stored.diagnostics) as is_computed,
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

    def features(self, keys: pl.DataFrame) -> _Block:
        """Return the `feature, layer, head` of each column, and a (key, column) matrix with NaN for gaps."""
        own = {f'user_tables."{name}"': f"{name}." for name in self._snapshot.user_tables}
        lengths = keys.select("n").with_row_index(_ROW)
        blocks = list(_blocks(lengths, "", keys.height))
        for view, prefix in (dict.fromkeys(_FEATURE_VIEWS, "") | own).items():
            rows = self._query(keys, f"select * exclude ({', '.join(_KEY)}) from chosen natural join {view}")
            if view == "variant_diagnostics":
                for (variant,), part in rows.sort("variant").group_by("variant", maintain_order=True):
                    blocks += _blocks(part.drop("variant"), f"{variant}_", keys.height)
            elif rows.schema.get(ITEM) != INTEGER:  # Several rows for one layer are no single measurement.
                blocks += _blocks(rows.drop(cs.string() | cs.list()), prefix, keys.height)
        names, values = zip(*blocks, strict=True)
        return pl.concat(names), np.hstack(values)

    def measures(self, view: str, columns: str, keys: pl.DataFrame) -> _Block:
        """Return some columns of one view in the form of `features`. `columns` is a select list in SQL."""
        rows = self._query(keys, f'select "{_ROW}", {columns} from chosen natural join {view}')
        names, values = zip(*_blocks(rows, "", keys.height), strict=True)
        return pl.concat(names), np.hstack(values)

    def _query(self, keys: pl.DataFrame, query: str) -> pl.DataFrame:
        """Run a query that sees the keys as the table `chosen`, each with its row in the matrix."""
        self._snapshot.connection.register("chosen", keys.select(_KEY).with_row_index(_ROW).to_arrow())
        return self._snapshot.sql(query)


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


def _blocks(rows: pl.DataFrame, prefix: str, keys: int) -> Iterator[_Block]:
    """Yield each measure's columns of the matrix. A measure of whole layers also gets its mean over them."""
    # A user's measure may be called `head`, but it is then a float.
    where = [column for column in _PLACE if column in rows.columns and rows[column].dtype.is_integer()]
    named_in_full = {column: prefix + column for column in rows.columns if column not in (_ROW, *where)}
    rows, measures = rows.rename(named_in_full), named_in_full.values()
    has_mean = "layer" in rows.columns and "head" not in rows.columns
    absent = {column: pl.lit(None) for column in _PLACE if column not in rows.columns}
    rows = rows.with_columns(**absent).select(
        _ROW, pl.col(_PLACE).cast(pl.Int32), *(_finite(measure) for measure in measures)
    )
    if has_mean:
        # Sorted, so that the sums, and with them the ties, are the same in every run.
        rows = rows.sort(_ROW, "layer")
        means = rows.drop(_PLACE).group_by(_ROW).mean()
        rows = pl.concat([rows, means], how="diagonal")
    places = rows.select(_PLACE).unique().sort(_PLACE)
    rows = rows.join(places.with_row_index(_COLUMN), on=_PLACE, nulls_equal=True)
    for measure in measures:
        values = np.full((keys, places.height), np.nan)
        values[rows[_ROW].to_numpy(), rows[_COLUMN].to_numpy()] = rows[measure].to_numpy()
        is_known = ~np.isnan(values).all(axis=0)
        named = places.with_columns(feature=pl.lit(measure)).select("feature", *_PLACE)
        yield named.filter(is_known), values[:, is_known]


def _finite(column: str) -> pl.Expr:
    number = pl.col(column).cast(pl.Float64)
    return pl.when(number.is_finite()).then(number)
