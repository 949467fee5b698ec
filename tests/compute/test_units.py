"""What `compare` takes to be independent."""

import itertools

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.metrics.pairwise import cosine_similarity

from attnlake import api
from attnlake.compute.comparison import near_duplicates as finding
from attnlake.compute.comparison.controls import Controls
from attnlake.compute.comparison.labels import Labels, dense_ranks
from attnlake.compute.comparison.near_duplicates import near_duplicates
from attnlake.compute.comparison.search import search
from attnlake.compute.runners import TaskRunner
from attnlake.store import AttnlakeError

ENDINGS = ["", ".", "!", " indeed.", " today.", ", I think.", ", they say.", " once more."]
NOUNS = "cat dog baker pilot farmer judge horse child nurse sailor tailor fox poet miner queen wolf".split()
VERBS = "saw fed found chased painted called helped followed".split()
PLACES = "river market bridge garden station castle harbour forest".split()


def sentences(rng, count):
    """From a small vocabulary, so that different sentences share many words."""
    picks = (
        (*rng.choice(NOUNS, 2, replace=False), rng.choice(VERBS), rng.choice(PLACES)) for _ in range(count)
    )
    return [f"The {one} {verb} the {other} near the {place}" for one, other, verb, place in picks]


def units_of(texts, labels=None):
    return dense_ranks(near_duplicates(texts, np.zeros(len(texts)) if labels is None else labels))


@pytest.fixture
def compare(tmp_path, model):
    def run(by, *ingests, **options):
        for ingest in ingests:
            api.ingest(tmp_path, model=model, label="m", **ingest)
        api.compute(tmp_path)
        return api.compare(tmp_path, by, **{"feature": "hfer", "control": "none"} | options)

    return run


@pytest.mark.slow
def test_random_labels_on_near_duplicates_are_seldom_found_once_those_are_joined():
    found, rounds = {"joined": 0, "apart": 0}, 40
    for seed in range(rounds):
        rng = np.random.default_rng(seed)
        texts = [sentence + ending for sentence in sentences(rng, 16) for ending in ENDINGS]
        labels = rng.permutation([0.0, 1.0] * 8).repeat(8)
        values = rng.normal(size=(16, 10)).repeat(8, axis=0) + rng.normal(0, 0.3, (128, 10))
        nothing = Controls(np.empty((128, 0)), np.empty((128, 0)))
        for name, units in (("joined", units_of(texts, labels)), ("apart", np.arange(128))):
            rows = search(values.T, Labels(labels, units, True), nothing, seed, TaskRunner())
            found[name] += rows["p"].min() < 0.05
    assert found["joined"] <= 5  # A rate of 5% passes 5 of 40 about once in 70 tries.
    assert found["apart"] >= 36


@pytest.mark.parametrize("templates", [1, 2, 5, 20])
@pytest.mark.parametrize("words", [4, 200])
def test_prompts_that_only_share_a_template_stay_apart(templates, words):
    texts = [
        " ".join(f"word{template}x{k}" for k in range(words))
        + f" What is the capital of land{template}x{fill}?"
        for template in range(templates)
        for fill in range(30)
    ]
    assert units_of(texts, np.arange(len(texts)) % 2.0).max() + 1 == len(texts)
    assert units_of(texts, np.full(len(texts), np.nan)).max() + 1 == len(texts)  # As pairs are.
    # Where the label goes by the template, many templates are the units; two could only be refused.
    if words > 4 or templates <= 2:
        assert units_of(texts).max() + 1 == (len(texts) if templates <= 2 else templates)


@pytest.mark.parametrize("similarity", [0.6, 0.8, 0.9])
@pytest.mark.parametrize("at_once", [200, 2**20])
def test_the_near_sets_are_those_that_comparing_every_pair_gives(monkeypatch, similarity, at_once):
    monkeypatch.setattr(finding, "_PAIRS_AT_ONCE", at_once)
    monkeypatch.setattr(finding, "_WORDS_AT_ONCE", at_once)
    rng = np.random.default_rng(0)
    has_word = rng.random((400, 150)) < 0.8 / np.arange(2, 152)
    vectors = sparse.csr_array(has_word * rng.uniform(0.5, 2, 150))
    _, components = connected_components(cosine_similarity(vectors) >= similarity)
    expected = [np.flatnonzero(components == each).tolist() for each in np.unique(components)]
    found = sorted(members.tolist() for members in finding._near_sets(vectors, similarity))
    assert found
    assert found == [members for members in expected if len(members) > 1]


def test_a_cosine_of_exactly_the_limit_is_near():
    vectors = sparse.csr_array(np.array([[1, 1, 1, 1, 1, 0, 0], [1, 1, 1, 0, 0, 1, 1]]) * 0.7)
    assert len(finding._near_sets(vectors, 0.6)) == 1


def test_near_duplicates_are_found_inside_long_templates():
    own = [" ".join(f"own{sentence}x{k}" for k in range(6)) for sentence in range(24)]
    templates = [" ".join(f"word{template}x{k}" for k in range(500)) for template in range(3)]
    texts = [
        f"{templates[k % 3]} {sentence}{ending}" for k, sentence in enumerate(own) for ending in ENDINGS[:5]
    ]
    assert units_of(texts).tolist() == np.arange(24).repeat(5).tolist()


def test_near_duplicates_are_joined_by_default_and_group_overrides_that(compare):
    texts = [
        f"The {noun} {verb} it at the {place}"
        for noun, verb, place in zip(NOUNS, VERBS, PLACES, strict=False)
    ]
    rows = [
        (text + end, k % 2, k + 10 * e) for k, text in enumerate(texts) for e, end in enumerate(ENDINGS[:4])
    ]
    result = compare("label", {"prompts": pl.DataFrame(rows, ["text", "label", "own"], orient="row")})
    assert result.units == 8
    assert "32 records are near duplicates of others, and were joined into 8 units." in str(result)
    assert [compare("label", group=group).units for group in ("own", "none")] == [32, 32]


@pytest.mark.slow
def test_a_series_is_one_unit_where_its_label_is_constant(compare):
    table = pl.DataFrame(itertools.product(range(6), range(16)), ["store", "t"], orient="row").with_columns(
        y=np.random.default_rng(0).normal(size=96), label=pl.col("store") % 2
    )
    options = {
        "series": table,
        "column": "y",
        "group": "store",
        "window": 4,
        "realizations": 24,
        "lengths": 8,
    }
    result = compare("label", options | {"scale": "shared"})
    assert (result.keys.height, result.units) == (24, 6)
    assert "windows of a series" in str(result)
    assert compare("label", group="none").units == 24
    assert compare("realization").units == 24


@pytest.mark.slow
def test_two_single_series_are_too_few_units(compare):
    one, other = np.random.default_rng(0).normal(size=(2, 18))
    options = {"window": 6, "lengths": 12}
    with pytest.raises(AttnlakeError, match=r"too few independent units: 1.*--group none"):
        compare("family", {"series": one, "name": "a"} | options, {"series": other, "name": "b"} | options)


@pytest.mark.slow
def test_families_are_paired_by_their_records_and_not_by_their_names(compare):
    table = pl.DataFrame({"good": NOUNS[:8], "bad": NOUNS[8:]}).select(pl.all() + "!?")
    unrelated = [{"prompts": table[column].to_list(), "name": f"exp:{column}"} for column in table.columns]
    assert compare("family", *unrelated, family="exp:good,exp:bad").units == 16
    related = [{"prompts": table, "column": column, "name": column} for column in table.columns]
    assert compare("family", *related, family="good,bad").units == 8


@pytest.mark.slow
def test_columns_stay_paired_when_only_some_are_read_again_from_an_edited_table(compare):
    table = pl.DataFrame({"a": NOUNS[:5], "b": NOUNS[5:10], "c": NOUNS[10:15]}).select(pl.all() + "!?")
    ingests = {"prompts": table, "column": "a,b"}, {"prompts": table.with_columns(note=1), "column": "a,c"}
    assert compare("family", *ingests, between="prompts:a,prompts:b").units == 5


@pytest.mark.slow
def test_a_usual_control_that_some_keys_lack_is_refused(compare):
    scored, bare = ({"prompts": [f"{noun}!?" for noun in nouns]} for nouns in (NOUNS[:8], NOUNS[8:]))
    with pytest.raises(
        AttnlakeError, match=r"mean_logprob.*missing for 8 of these 16 keys.*--score.*--control n"
    ):
        compare("family", scored | {"name": "a"}, bare | {"name": "b", "score": False}, control=None)
    assert compare("family", bare | {"name": "b"}, control=None).controls == ("n", "mean_logprob")
