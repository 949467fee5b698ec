"""Other graphs and signals of a layer. Each function takes and gives attention and hidden states."""

from attnlake.compute.spectral.graph import Array


def numeric(attention: Array, hidden: Array) -> tuple[Array, Array]:
    """Numbers and separators alternate, so the numbers are every other node. Rows are not renormalised."""
    return attention[::2, ::2], hidden[::2]
