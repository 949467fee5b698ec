"""The catalog says which records a lake holds. It is the sum of the lake's commits."""
