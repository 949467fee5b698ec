import functools
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiny
from attnlake.ingest.tokens.encoder import Encoder
from attnlake.store import AttnlakeError

tokenizer = functools.cache(tiny.tokenizer)


@given(
    st.lists(st.integers(0, 999), min_size=1, max_size=40),
    st.sampled_from(["digit", "three", "mixed", "metaspace"]),
)
def test_each_node_holds_exactly_the_tokens_that_cover_it(states, style):
    prompt = Encoder(tokenizer(style), (0,)).encode(np.array(states)[:, None])
    assert prompt.groups == tiny.token_groups(tokenizer(style), states, 2 * len(states))
    assert prompt.nodes()["state"].drop_nulls().to_list() == states


def test_a_leading_metaspace_joins_the_first_node_and_no_forecast():
    encoder = Encoder(tokenizer("metaspace"), (0,))
    assert [len(group) for group in encoder.encode(np.array([[87], [173]])).groups] == [4, 1, 3, 1]
    assert {len(tokens) for tokens in encoder.number_tokens()} == {3}


def test_three_channels_make_six_nodes_a_state():
    nodes = Encoder(tokenizer(), ()).encode(np.array([[1, 22, 333], [4, 5, 6]])).nodes()
    assert "".join(nodes["text"]) == "001,022,333;004,005,006;"
    assert nodes.select("t", "channel").rows()[4:8] == [(1, 3), (1, 3), (2, 1), (2, 1)]


def test_a_token_across_a_nodes_edge_is_refused():
    with pytest.raises(AttnlakeError, match="gives ',1' where node 2 should be ','"):
        Encoder(tokenizer("spanning"), (0,)).encode(np.array([[87], [173]]))


@given(st.text("the \n\t,1<s>/", min_size=1), st.booleans())
def test_labels_spell_the_text_and_a_special_tokens_spelling_stays_text(text, trim_offsets):
    text += "<s> </s>"
    prompt = Encoder(tokenizer(adds_bos=True, trim_offsets=trim_offsets), (0,)).encode(text)
    assert list(prompt.labels) == [tokenizer().decode([token]) for token in prompt.tokens]
    assert "".join(prompt.labels) == text
    assert [token for token in prompt.ids if token < 2] == [0]


class ZeroWidth:
    """Gives offsets as Llama 3's tokenizer does."""

    is_fast, backend_tokenizer = True, types.SimpleNamespace()

    def __call__(self, text, **options):
        encoding = tokenizer()(text, **options)
        return encoding | {"offset_mapping": [(start, start) for start, _ in encoding["offset_mapping"]]}


@pytest.mark.parametrize("make", [tokenizer, ZeroWidth])
def test_the_bytes_of_an_emoji_each_show_all_of_it(make):
    assert Encoder(make(), (0,)).encode("he t🙂!").labels == ("he", " t", *"🙂" * 4, "!")


def test_trimmed_offsets_do_not_give_one_character_to_two_tokens():
    trimming = tiny.tokenizer(trim_offsets=True)
    trimming.add_tokens(["    "])
    assert Encoder(trimming, ()).encode("    y\n    ").labels == ("    ", "y", "\n", "    ")
    assert trimming("a t", return_offsets_mapping=True)["offset_mapping"][1] == (2, 3)  # Left as it was.
