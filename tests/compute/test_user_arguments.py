"""A user's function that asks for the nodes' text and the record's fields."""

import functools
import re
import shutil

import duckdb
import pytest

import lakes
from attnlake import api
from attnlake.compute.user_arguments import asked_for
from attnlake.store import AttnlakeError, Lake, NameTakenError

# The first three share a capture, and the first and third also their fields.
PROMPTS, LETTERS = ["a cab", "a cab", "a cab", "bad"], ["c", "b", "c", "d"]


def ingest(lake, model, letters=LETTERS, prompts=PROMPTS, **options):
    records = [{"prompt": prompt, "letter": letter} for prompt, letter in zip(prompts, letters, strict=True)]
    api.ingest(lake, model=model, label="tiny", prompts=records, name="words", heads="full", **options)


def to_letter(attention, hidden, nodes, fields):
    letter = fields.pop("letter")  # Must not reach the next call.
    return {"letter": letter, "weight": attention[-1, nodes.index(letter)]}


def letters(lake):
    return dict(api.sql(lake, "select distinct realization, letter from mine").rows())


def stored_letters(lake):
    """Return the letters in the table's files, whether or not a view shows them."""
    query = f"select distinct letter from '{lake}/tables/user_mine/*.parquet'"
    return {letter for (letter,) in duckdb.sql(query).fetchall()}


@pytest.fixture(scope="module")
def mapped(tmp_path_factory, model):
    folder = tmp_path_factory.mktemp("mapped") / "lake"
    ingest(folder, model)
    api.map_layers(folder, "mine", to_letter)
    return folder


@pytest.fixture
def words(tmp_path, mapped):
    return shutil.copytree(mapped, tmp_path / "words")


def test_keys_with_equal_prompts_each_get_the_rows_of_their_own_fields(mapped):
    assert api.sql(mapped, "select count(distinct capture_id) from keys").item() == 2
    rows = api.sql(mapped, "from mine")
    assert rows.columns == ["model", "family", "realization", "n", "layer", "letter", "weight"]
    assert rows.height == 8
    for model, family, realization, n, layer, letter, weight in rows.rows():
        attention = Lake(mapped).attention(model, family, realization, n, layer)
        assert (letter, weight) == (LETTERS[realization], attention[-1, PROMPTS[realization].index(letter)])
    with duckdb.connect(mapped / "lake.duckdb", read_only=True) as connection:
        assert sorted(connection.sql("from mine").fetchall()) == sorted(rows.rows())
    assert api.map_layers(mapped, "mine", to_letter).graphs == 0


@pytest.mark.slow
def test_a_key_whose_fields_were_corrected_has_no_rows_until_they_are_made_again(words, model):
    ingest(words, model, ["a", "c", "c", "d"])
    assert letters(words) == {1: "c", 2: "c", 3: "d"}
    assert api.map_layers(words, "mine", to_letter).graphs == 2
    assert letters(words) == {0: "a", 1: "c", 2: "c", 3: "d"}
    assert api.sql(words, "from mine").height == 8


@pytest.mark.slow
def test_records_that_move_in_their_file_keep_their_own_rows(words, model):
    ingest(words, model, LETTERS[::-1], PROMPTS[::-1], replace=True)
    assert letters(words) == dict(enumerate(LETTERS[::-1]))


@pytest.mark.slow
def test_a_selection_fills_only_keys_with_the_same_fields_and_resumes_on_other_processes(words):
    api.map_layers(words, "mine", lakes.letter_of, realization=0, replace=True, heads=True)
    assert letters(words) == {0: "c", 2: "c"}
    with lakes.process_pool() as pool:
        api.map_layers(words, "mine", lakes.letter_of, heads=True, scheduler=pool)
    assert letters(words) == dict(enumerate(LETTERS))
    texts = api.sql(
        words, "select any_value(text), count(*) from mine group by realization order by realization"
    )
    assert texts.rows() == [(prompt, 2 * 4) for prompt in PROMPTS]


@pytest.mark.slow
def test_removing_a_key_deletes_what_was_made_from_its_fields_alone(words):
    api.prune(words, realization=[0, 1], remove=True)
    assert (letters(words), stored_letters(words)) == ({2: "c", 3: "d"}, {"c", "d"})
    api.prune(words, family="words")
    assert (letters(words), api.verify(words).problems) == ({2: "c", 3: "d"}, ())


@pytest.mark.slow
def test_a_merge_brings_the_rows_of_the_chosen_keys_fields_and_no_others(words, tmp_path):
    other = tmp_path / "other"
    api.merge(other, words, realization=1)
    assert (letters(other), stored_letters(other)) == ({1: "b"}, {"b"})
    api.merge(other, words)
    api.compact(other, now=True)
    assert (letters(other), api.sql(other, "from mine").height) == (dict(enumerate(LETTERS)), 8)
    assert api.map_layers(other, "mine", to_letter).graphs == 0


@pytest.mark.slow
def test_a_version_cannot_vouch_for_a_table_that_was_made_with_other_arguments(words):
    with pytest.raises(NameTakenError) as refusal:
        api.map_layers(words, "mine", lambda attention, hidden: 1)
    [bound] = re.findall(r"version='(.*)'", str(refusal.value))
    with pytest.raises(NameTakenError):
        api.map_layers(words, "mine", lambda attention, hidden: 1, version=bound)
    assert api.map_layers(words, "mine", lambda attention, hidden, fields: 1, version=bound).graphs == 0
    api.map_layers(words, "named", lambda attention, hidden: 1, version="1")
    with pytest.raises(NameTakenError):
        api.map_layers(words, "named", to_letter, version="1")


@pytest.mark.slow
def test_each_length_gets_its_own_nodes_and_a_key_without_a_record_no_fields(lake):
    api.map_layers(
        lake, "mine", lambda attention, hidden, nodes, fields: {"texts": nodes, "names": list(fields)}
    )
    expected = (
        "select model, family, realization, n, list(text order by node) as wanted from nodes group by all"
    )
    found = api.sql(lake, f"select family, texts = wanted, names from mine natural join ({expected})")
    assert sorted(found.rows()) == [("logistic-3.9", True, ["r"])] * 12 + [("period-2", True, [])] * 12


def passing_on(function):
    return functools.wraps(function)(lambda *arguments, **named: function(*arguments, **named))


def giving_nodes(function):
    return functools.wraps(function)(lambda attention, hidden: function(attention, hidden, 3))


@pytest.mark.parametrize(
    ("function", "asked"),
    [
        (lambda a, x, *, fields, nodes, k=3: 0, ("nodes", "fields")),
        (lambda a, x, nodes=3, fields=None, **others: 0, ()),
        (lambda nodes, fields: 0, ()),
        (functools.partial(to_letter, nodes=3), ("fields",)),
        (passing_on(to_letter), ("nodes", "fields")),
        (passing_on(lambda a, x, added_by_the_decorator: 0), ()),
        (giving_nodes(lambda a, x, nodes: 0), ()),
        (max, ()),
    ],
)
def test_a_function_is_given_only_what_it_could_not_be_called_without(function, asked):
    assert asked_for(function) == asked


def test_a_parameter_that_cannot_be_given_is_named():
    with pytest.raises(AttnlakeError, match=r"needs 'tokens'.*`nodes` and `fields`"):
        asked_for(lambda attention, hidden, tokens: 0)
