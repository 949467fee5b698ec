"""The arrays of a capture's Zarr group. Writing, reading, planning, verifying and estimating go by these."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]


@dataclass(frozen=True)
class LayerArray:
    """It has one slice for each layer, whose axes are these."""

    name: str
    axes: tuple[Literal["node", "feature"], ...]
    is_scaled: bool = False
    """Each row is stored over a power of two, kept as `NAME_scale`, so that float16 can hold it."""
    is_optional: bool = False
    """A capture may lack it. The ingest option of the same name asks for it, or leaves it out."""
    by_default: bool = True

    @property
    def is_matrix(self) -> bool:
        """A matrix is sharded, at the model's precision. The rest are one float32 chunk."""
        return len(self.axes) > 1

    @property
    def scale(self) -> "LayerArray":
        return LayerArray(f"{self.name}_scale", ("node",))

    @property
    def as_stored(self) -> tuple["LayerArray", ...]:
        return (self, self.scale) if self.is_scaled else (self,)

    def prefix(self, values: NDArray[Any], n: int) -> NDArray[Any]:
        return values[tuple(slice(n if axis == "node" else None) for axis in self.axes)]

    def bytes_in_layer(self, n: int, features: int, itemsize: int) -> int:
        """About what it takes on disk, where the zeros above a causal matrix's diagonal take nothing."""
        values = int(np.prod([n if axis == "node" else features for axis in self.axes]))
        if self.axes.count("node") == 2:
            values = values * (n + 1) // (2 * n)
        return values * (itemsize if self.is_matrix else 4)


@dataclass(frozen=True)
class NodeArray:
    """A column of the table `nodes`, without its nulls, for readers that have only Zarr."""

    name: str
    column: str
    dtype: Any
    needs_numbers: bool = False

    def length(self, n: int) -> int:
        """Numbers and separators alternate."""
        return (n + 1) // 2 if self.needs_numbers else n


LAYER_ARRAYS = (
    ATTENTION := LayerArray("attention", ("node", "node")),
    HIDDEN := LayerArray("hidden", ("node", "feature"), is_scaled=True),
    GINI := LayerArray("gini", ("node",), is_optional=True),
    SINK_MASS := LayerArray("sink_mass", ("node",)),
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
    """One layer of one capture, pooled to nodes: those of its arrays that were made, or were asked for."""

    number: int
    arrays: Mapping[LayerArray, Array]

    @property
    def attention(self) -> Array:
        """The head mean, before symmetrising."""
        return self.arrays[ATTENTION]

    @property
    def hidden(self) -> Array:
        """The states entering the layer."""
        return self.arrays[HIDDEN]

    def prefix(self, n: int) -> "Layer":
        return Layer(self.number, {array: array.prefix(values, n) for array, values in self.arrays.items()})
