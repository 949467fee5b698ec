"""Finding texts that are nearly the same, and telling them from texts that only share a template."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

from attnlake.compute.comparison.labels import Integers
from attnlake.compute.spectral.graph import Doubles

_WORD = r"[^\W\u3040-\u9fff]+|[\u3040-\u9fff]"
"""Chinese and Japanese have no spaces, so each of their characters counts as a word."""
_SIMILARITIES = (0.6, 0.7, 0.8, 0.9)
_COMMON = 0.4
"""A word that this share of the texts has belongs to a template."""
_FEW_VARIANTS, _LARGE_SHARE = 16, 0.3
_PAIRS_AT_ONCE, _WORDS_AT_ONCE = 2**20, 2**21


def near_duplicates(texts: Sequence[str], labels: Doubles) -> Integers:
    """Return a number for each text, which near duplicates have in common.

    Two texts are near if the cosine of their words is at least 0.6, where a word counts the more the rarer
    it is. A set of near texts is taken for a template if it has over 16 members, and either holds over
    30% of all the texts or has several labels. Its members must then be nearer still. A label of NaN stands
    for several, as a pair has.

    >>> texts = ["Tom fed the old cat.", "Rain fell all night.", "Tom fed the old cat, yes.", "Who knows?"]
    >>> near_duplicates(texts, np.zeros(4)).tolist()
    [0, 1, 0, 3]
    """
    numbers = np.arange(len(texts))
    if not any(character.isalnum() for text in texts for character in text):
        return numbers
    words = sparse.csr_array(CountVectorizer(token_pattern=_WORD, binary=True).fit_transform(texts))

    def is_template(members: Integers) -> bool:
        is_large = len(members) > _LARGE_SHARE * len(texts)
        has_one_label = (labels[members] == labels[members[0]]).all()
        return len(members) > _FEW_VARIANTS and (is_large or not has_one_label)

    def sets_within(among: Integers) -> Iterator[Integers]:
        """Yield the sets of near duplicates, weighing words by their rarity among these texts alone."""
        vectors, left = _weighted(words[among]), [np.arange(len(among))]
        for similarity in _SIMILARITIES:
            found = [some[near] for some in left for near in _near_sets(vectors[some], similarity)]
            yield from (among[some] for some in found if not is_template(among[some]))
            left = [some for some in found if is_template(among[some])]
        for some in left:
            if len(some) < len(among):  # A long template, whose words now count for nothing.
                yield from sets_within(among[some])

    for members in sets_within(np.arange(len(texts))):
        numbers[members] = members[0]
    return numbers


def _weighted(words: sparse.csr_array) -> sparse.csr_array:
    """Scale the words so that each counts in a cosine with the logarithm of its rarity."""
    total, having = words.shape[0], words.sum(axis=0).clip(min=1)
    is_common = (having >= _COMMON * total) & (having > 2)
    return sparse.csr_array(words * np.where(is_common, 0, np.sqrt(np.log(total / having))))


def _near_sets(vectors: sparse.csr_array, similarity: float) -> list[Integers]:
    """Return the sets of two rows or more that chains of near rows connect."""
    vectors, count = normalize(vectors), vectors.shape[0]
    least = similarity - 1e-9  # Otherwise rounding would decide about a cosine that equals the limit.
    components = np.arange(count)
    for pairs in _candidate_pairs(vectors, least):
        first, second = pairs[:, components[pairs[0]] != components[pairs[1]]]
        is_near = (vectors[first] * vectors[second]).sum(axis=1) >= least
        if is_near.any():
            ends = components[first[is_near]], components[second[is_near]]
            links = sparse.coo_array((np.ones(is_near.sum()), ends), (count, count))
            components = connected_components(links, directed=False)[1][components]
    sets = np.split(np.argsort(components, kind="stable"), np.cumsum(np.bincount(components))[:-1])
    return [members for members in sets if len(members) > 1]


def _candidate_pairs(vectors: sparse.csr_array, least: float) -> Iterator[Integers]:
    """Yield batches of pairs of rows, as (end, pair), among which are all with a cosine of `least` or more.

    The rows have length 1. Leave out each row's commonest words, for as long as those alone have a length
    below `least`. Two rows that then share no word cannot be near (prefix filtering).
    """
    rare = vectors[:, np.argsort(-(vectors != 0).sum(axis=0))].sorted_indices()
    words = np.diff(rare.indptr)
    sums = np.cumsum(np.append(0, rare.data**2))
    lengths_so_far = np.sqrt(sums[1:] - np.repeat(sums[rare.indptr[:-1]], words))
    rare.data = lengths_so_far >= least - 1e-6  # The margin covers the rounding of the running sum.
    rare.eliminate_zeros()
    by_word, batch = rare.T.tocsr(), max(_WORDS_AT_ONCE // max(words.max(), 1), 1)
    partners = np.minimum(rare @ rare.sum(axis=0), len(words))
    starts = np.unique(np.cumsum(partners) // _PAIRS_AT_ONCE, return_index=True)[1]
    for rows in np.split(np.arange(len(words)), starts[1:]):
        first, second = (rare[rows] @ by_word).nonzero()
        pairs = np.vstack([rows[first], second])[:, rows[first] < second]
        yield from (pairs[:, at : at + batch] for at in range(0, pairs.shape[1], batch))
