"""The Zarr metadata that attnlake writes, which is the only kind that it reads.

A `zarr.json` names the codecs that decode its chunks, and some codecs, such as pickle, run code. A checksum
does not help, since whoever wrote the lake chose that too. So Zarr is only ever given what has passed here.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt


class _Closed(BaseModel):
    """A model that refuses any field that it does not list, since Zarr might act on that field."""

    model_config = ConfigDict(extra="forbid")


class _Codec(_Closed):
    name: Literal["bytes", "vlen-utf8", "blosc", "crc32c"]
    configuration: dict[str, str | int] = {}


class _ShardLayout(_Closed):
    chunk_shape: list[PositiveInt]
    codecs: list[_Codec]
    index_codecs: list[_Codec]
    index_location: Literal["end"]


class _Sharding(_Closed):
    name: Literal["sharding_indexed"]
    configuration: _ShardLayout


class _ChunkGrid(_Closed):
    name: Literal["regular"]
    configuration: dict[Literal["chunk_shape"], list[PositiveInt]]


class _ChunkNames(_Closed):
    name: Literal["default"]
    configuration: dict[Literal["separator"], Literal["."]]


class GroupMetadata(_Closed):
    zarr_format: Literal[3]
    node_type: Literal["group"]
    attributes: dict[str, Any] = {}
    consolidated_metadata: None = None
    """Always None, since other readers would use it in place of the arrays' own metadata."""


class ArrayMetadata(_Closed):
    zarr_format: Literal[3]
    node_type: Literal["array"]
    shape: list[int]
    data_type: str = Field(pattern=r"^(bool|u?int\d+|float\d+|complex\d+|string)$")
    fill_value: Any
    chunk_grid: _ChunkGrid
    chunk_key_encoding: _ChunkNames
    codecs: list[_Codec | _Sharding]
    attributes: dict[str, Any] = {}
    dimension_names: list[str | None] | None = None
    storage_transformers: tuple[()] = ()
