"""The settings that a lake records of a model and its captures."""

from typing import Literal

Dtype = Literal["float32", "float16", "bfloat16"]
Bos = Literal["auto", "always", "tokenizer", "none"]
Pool = Literal["last", "mean"]
Precision = Literal["half", "single"]
AttentionPath = Literal["fast", "general"]
Grade = Literal["contains", "exact", "number"]
