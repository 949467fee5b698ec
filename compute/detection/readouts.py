"""The readouts: the sets of measurements from which a detector may predict a label."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from attnlake.compute.comparison.probe import Inputs
from attnlake.compute.comparison.question import MeasurementTables
from attnlake.compute.comparison.result import describe
from attnlake.compute.vectors import POOLS, layers_with_vectors, read_vectors
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.arrays import HEAD_STATISTICS
from attnlake.store.keys import Key
from attnlake.store.lake import Lake

_PIECES = (1, 4, 16)
_COUNTS = (1, 3, 5, 10)
_MOST_LAYERS = 8


@dataclass(frozen=True)
class Keys:
    """Some keys of one model, and the places that their measurements are read from."""

    rows: pl.DataFrame
    tables: MeasurementTables
    lake: Lake
    catalog: Catalog

    def lacking(self, inputs: Inputs) -> NDArray[np.bool_]:
        """Return which keys have none of the inputs. An empty answer cannot have those of a response."""
        is_excused = (self.rows["response_n"] == 0).fill_null(False).to_numpy() & inputs.is_of_response
        return np.asarray(np.isnan(inputs.values).all(axis=1) & ~is_excused)


@dataclass(frozen=True)
class Readout:
    name: str
    read: Callable[[Keys], list[Inputs]]
    """A function that returns the inputs among which the training folds choose."""
    how_to_get: str
    is_baseline: bool = False

    def candidates(self, keys: Keys) -> list[Inputs]:
        """Return the inputs of which at least one key has something."""
        return [inputs for inputs in self.read(keys) if inputs.names]

    def lacking(self, keys: Keys) -> NDArray[np.bool_]:
        """Return which keys lack this readout's first inputs."""
        found = self.candidates(keys)
        return keys.lacking(found[0]) if found else np.full(keys.rows.height, True)


def _measures(view: str, columns: str, keys: Keys) -> list[Inputs]:
    names, values = keys.tables.measures(view, columns, keys.rows)
    return [Inputs(values, [describe(row) for row in names.iter_rows(named=True)])]


def _curved(views: dict[str, str], keys: Keys) -> list[Inputs]:
    """Return the measurements of whole keys, whose effects may bend. A baseline must miss nothing."""
    found = [inputs for view, columns in views.items() for inputs in _measures(view, columns, keys)]
    values, names = (
        np.hstack([each.values for each in found]),
        [name for each in found for name in each.names],
    )
    return [
        Inputs(values, names, "straight" if pieces == 1 else f"{pieces} pieces", pieces) for pieces in _PIECES
    ]


def _largest(column: str, keys: Keys) -> list[Inputs]:
    listed = ", ".join(f"{column}[{place}] as {column}_{place}" for place in range(1, max(_COUNTS) + 1))
    [every] = _measures("head_readouts", f"layer, head, {listed}", keys)
    found = []
    for count in _COUNTS:
        prefixes = tuple(f"{column}_{place} " for place in range(1, count + 1))
        size = sum(name.startswith(prefixes) for name in every.names)
        found.append(Inputs(every.values[:, :size], every.names[:size], f"the largest {count}"))
    return found


def _lookback(keys: Keys) -> list[Inputs]:
    [inputs] = _measures("head_readouts", "layer, head, lookback_ratio", keys)
    return [replace(inputs, is_of_response=True)]


def _hidden(keys: Keys) -> list[Inputs]:
    """Return each pool's vectors, in a few evenly spaced layers and after the last block."""
    catalog = keys.catalog
    entries = [catalog.keys[Key(*row)] for row in keys.rows.select(Key._fields).iter_rows()]
    if not (entries := [entry for entry in entries if layers_with_vectors(catalog, entry)]):
        return []
    captures = [catalog.captures[entry.capture] for entry in entries]
    captured = captures[0].layers
    places = np.linspace(len(captured) - 1, 0, _MOST_LAYERS).round().astype(int)
    layers = {captured[place] for place in places} | {
        each.final_layer for each in captures if each.final_layer
    }
    vectors = read_vectors(keys.lake, catalog, entries, layers, POOLS)
    return list(
        _by_layer_and_pool(vectors.join(keys.rows.select(Key._fields).with_row_index(), on=Key._fields), keys)
    )


def _by_layer_and_pool(vectors: pl.DataFrame, keys: Keys) -> Iterator[Inputs]:
    for (layer, pool), rows in vectors.sort("layer", "pool").group_by("layer", "pool", maintain_order=True):
        found = rows["vector"].list.to_array(len(rows["vector"][0])).to_numpy()
        values = np.full((keys.rows.height, found.shape[1]), np.nan, np.float32)
        values[rows["index"].to_numpy()] = found
        names = [f"{pool}_{feature} (layer {layer})" for feature in range(1, found.shape[1] + 1)]
        yield Inputs(values, names, f"layer {layer}, pool {pool}", is_of_response=pool == "before")


_LENGTH = {"internal.length_measures": "whole_n, prompt_n, response_n, cut_off"}
_LOGPROB = {"internal.logprob_measures": "columns('logprob')"}
_SCORE, _HEADS = "Repeat their ingest with --score", "Repeat their ingest with --heads stats"

READOUTS = (
    Readout("length", partial(_curved, _LENGTH), "", is_baseline=True),
    LOGPROB := Readout("logprob", partial(_curved, _LOGPROB), _SCORE, is_baseline=True),
    BASELINE := Readout("baseline", partial(_curved, _LENGTH | _LOGPROB), _SCORE, is_baseline=True),
    Readout(
        "spectral",
        partial(_measures, "layer_diagnostics", "layer, fiedler, hfer, spectral_entropy, effective_support"),
        "Run `attnlake compute`",
    ),
    Readout(
        "head-stats", partial(_measures, "head_stats", f"layer, head, {', '.join(HEAD_STATISTICS)}"), _HEADS
    ),
    Readout("lap-eigvals", partial(_largest, "lap_eigvals"), _HEADS),
    Readout("sink-scores", partial(_largest, "sink_scores"), _HEADS),
    Readout("log-self", partial(_measures, "head_readouts", "layer, head, log_self"), _HEADS),
    Readout("lookback", _lookback, f"{_HEADS} and a response"),
    Readout("hidden", _hidden, "Repeat their ingest with --restore --score"),
)
BY_NAME = {readout.name: readout for readout in READOUTS}
