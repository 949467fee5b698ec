"""The definitions of a capture's Zarr arrays, which writing, reading, planning and verifying all follow."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from attnlake.store.definitions.settings import Precision

Array = NDArray[np.float32]
Axis = Literal["node", "feature", "head", "statistic"]

HEAD_STATISTICS = ("sink_mass", "self_weight", "previous", "duplicate", "induction", "entropy", "distance")
"""The names of the entries along the axis `statistic`."""
UNCOUNTED = -1.0
"""The statistic of a row that does not count in its mean. NaN would mean a lost chunk."""


@dataclass(frozen=True)
class LayerArray:
    """The definition of an array that has one slice for each layer. `axes` are the axes of one slice."""

    name: str
    axes: tuple[Axis, ...]
    is_scaled: bool = False
    """If true, each row is divided by a power of two, stored as `NAME_scale`, so that it fits float16."""
    option: str | None = None
    """The ingest option that asks for the array, or None if every capture has the array."""
    choices: tuple[object, ...] = (True,)
    """The values of that option that ask for the array."""
    by_default: bool = False
    """If true, a new capture gets the array when the option is not given."""
    with_last_layer: bool = False
    """If true, a capture has only one slice of the array, which goes with its last layer."""

    def __hash__(self) -> int:
        return hash(self.name)  # Hashing every field would slow down jobs of many short prompts.

    @property
    def is_optional(self) -> bool:
        return self.option is not None

    @property
    def is_matrix(self) -> bool:
        """Return whether a slice has several axes. Such an array is sharded; any other is one chunk."""
        return len(self.axes) > 1

    def dtype(self, precision: Precision) -> np.dtype[Any]:
        """Return the stored type. Only the large arrays are worth storing at half precision."""
        is_large = self.is_matrix and "statistic" not in self.axes
        return np.dtype(np.float16 if is_large and precision == "half" else np.float32)

    @cached_property
    def scale(self) -> "LayerArray":
        return LayerArray(f"{self.name}_scale", ("node",), with_last_layer=self.with_last_layer)

    @property
    def as_stored(self) -> tuple["LayerArray", ...]:
        """The arrays that hold this one on disk: itself, and its rows' scales if it is scaled."""
        return (self, self.scale) if self.is_scaled else (self,)

    def prefix(self, values: NDArray[Any], n: int) -> NDArray[Any]:
        return values[tuple(slice(n if axis == "node" else None) for axis in self.axes)]

    def bytes_in_layer(self, n: int, features: int, heads: int, precision: Precision) -> int:
        """Estimate one layer's size on disk, where the zeros above a causal diagonal take no space."""
        sizes = {"node": n, "feature": features, "head": heads, "statistic": len(HEAD_STATISTICS)}
        values = math.prod(sizes[axis] for axis in self.axes)
        if self.axes.count("node") == 2:
            values = values * (n + 1) // (2 * n)
        return values * self.dtype(precision).itemsize


@dataclass(frozen=True)
class NodeArray:
    """The definition of an array that repeats a column of `nodes`, without nulls, for plain Zarr readers."""

    name: str
    column: str
    dtype: Any
    needs_numbers: bool = False

    def length(self, n: int) -> int:
        """Return the array's length for n nodes, of which every other one is a number."""
        return (n + 1) // 2 if self.needs_numbers else n


LAYER_ARRAYS = (
    ATTENTION := LayerArray("attention", ("node", "node")),
    HIDDEN := LayerArray("hidden", ("node", "feature"), is_scaled=True),
    GINI := LayerArray("gini", ("node",), option="gini", by_default=True),
    SINK_MASS := LayerArray("sink_mass", ("node",)),
    HEAD_ROWS := LayerArray(
        "head_rows", ("head", "statistic", "node"), option="heads", choices=("stats", "full")
    ),
    HEAD_ATTENTION := LayerArray(
        "head_attention", ("head", "node", "node"), option="heads", choices=("full",)
    ),
    VALUE_ATTENTION := LayerArray("value_attention", ("node", "node"), option="value_graph"),
    # No value of --score demands it, since that would bring back the tensors of pruned keys.
    FINAL_HIDDEN := LayerArray(
        "final_hidden", ("node", "feature"), is_scaled=True, option="score", choices=(), with_last_layer=True
    ),
)
NODE_ARRAYS = (
    NodeArray("node_text", "text", np.dtypes.StringDType()),
    NodeArray("node_kind", "kind", np.dtypes.StringDType()),
    NodeArray("states", "state", np.int16, needs_numbers=True),
)


def optional_arrays() -> frozenset[LayerArray]:
    return frozenset(array for array in LAYER_ARRAYS if array.is_optional)


def required_arrays() -> frozenset[LayerArray]:
    return frozenset(LAYER_ARRAYS) - optional_arrays()


@dataclass(frozen=True)
class Layer:
    """Some or all of the arrays of one layer of one capture, pooled from tokens to nodes."""

    number: int
    arrays: Mapping[LayerArray, Array]
    response: slice = field(default_factory=lambda: slice(0))
    """The nodes that make up the prompt's response."""
    final_layer: int | None = None
    """The number of the layer that `FINAL_HIDDEN` stands for."""

    @property
    def attention(self) -> Array:
        """The attention averaged over heads, before symmetrising."""
        return self.arrays[ATTENTION]

    @property
    def hidden(self) -> Array:
        """The hidden states that enter the layer."""
        return self.arrays[HIDDEN]

    def prefix(self, n: int) -> "Layer":
        arrays = {array: array.prefix(values, n) for array, values in self.arrays.items()}
        return Layer(self.number, arrays, self.response, self.final_layer)

    def only(self, wanted: frozenset[LayerArray]) -> "Layer":
        arrays = {array: values for array, values in self.arrays.items() if array in wanted}
        return Layer(self.number, arrays, self.response, self.final_layer)
