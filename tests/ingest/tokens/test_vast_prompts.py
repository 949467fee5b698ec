"""A prompt or a window of 20 MB is cut rightly or refused, under a cap on memory."""

import json

import polars as pl
import pytest

import capped
import tiny
from attnlake import api
from attnlake.ingest.inputs.exchange import Exchange
from attnlake.ingest.study.ranges import LARGEST_N
from attnlake.ingest.tokens.encoder import Encoder

SHORT = "The cat sat."
SENTENCE = "The cat sat on the mat, and then he ran. "
VAST = SENTENCE * 490_000
MOST = 63
"""The nodes that the model takes after its lead."""


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory):
    folder = tiny.save(tmp_path_factory.mktemp("chat"), max_position_embeddings=MOST + 1)
    tiny.chat_tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture
def ingest(tmp_path, chat_model):
    common = ["--lake", tmp_path / "lake", "--model", chat_model, "--bos", "always"]
    return lambda *options: capped.run("ingest", *common, *options)


def save(path, texts):
    frame = pl.DataFrame({"text": texts})
    match path.suffix:
        case ".txt":
            path.write_text("\n".join(texts))
        case ".csv":
            frame.write_csv(path)
        case ".jsonl":
            frame.write_ndjson(path)
        case ".parquet":
            frame.write_parquet(path)
    return path


def read_by_model(lake):
    """Return each key's n and the text of its nodes."""
    query = "select n, string_agg(text, '' order by node) from nodes group by realization, n order by n"
    return api.sql(lake, query).rows()


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".txt", ".csv", ".jsonl", ".parquet"])
def test_a_vast_prompt_is_refused_with_its_place(ingest, tmp_path, suffix):
    status, errors = ingest("--prompts", save(tmp_path / f"a{suffix}", [SHORT, VAST]))
    assert (status, f"The prompt (a{suffix}, " in errors) == (1, True)
    assert "has over 16,384 tokens" in errors
    assert "--unfit truncate" in errors


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["skip", "truncate"])
@pytest.mark.parametrize("is_chat", [False, True])
def test_a_vast_prompt_is_left_out_or_cut(ingest, tmp_path, policy, is_chat):
    path, flags = save(tmp_path / "a.txt", [SHORT, VAST]), ["--chat"] if is_chat else []
    assert ingest("--prompts", path, "--unfit", policy, *flags)[0] == 0
    (_, short), *cut = read_by_model(tmp_path / "lake")
    assert (SHORT in short, [n for n, _ in cut]) == (True, [MOST] if policy == "truncate" else [])
    for _, text in cut:
        assert (f"<|turn|>user\n{VAST}" if is_chat else VAST).startswith(text)


@pytest.mark.slow
def test_a_vast_conversation_is_cut(ingest, tmp_path):
    turns = [{"role": "user", "content": SENTENCE}, {"role": "assistant", "content": SENTENCE}] * 130_000
    (tmp_path / "a.jsonl").write_text(json.dumps({"messages": turns}))
    assert ingest("--prompts", tmp_path / "a.jsonl", "--unfit", "truncate")[0] == 0
    [(n, text)] = read_by_model(tmp_path / "lake")
    assert (n, text.startswith(f"<|turn|>user\n{SENTENCE.strip()}</s>\n<|turn|>assistant\n")) == (MOST, True)


@pytest.mark.slow
def test_a_vast_conversation_in_pythons_spelling_is_refused(ingest, tmp_path):
    turns = [{"role": "user", "content": "Hi."}] * 550_000
    status, errors = ingest("--prompts", save(tmp_path / "a.csv", [repr(turns)]))
    assert (status, "must be valid JSON" in errors) == (1, True)


@pytest.mark.slow
def test_a_vast_window_of_text_gives_its_first_tokens(ingest, tmp_path):
    assert ingest("--text", save(tmp_path / "a.txt", [VAST]), "--window", 10**9, "--lengths", 40)[0] == 0
    [(n, text)] = read_by_model(tmp_path / "lake")
    assert (n, VAST.startswith(text)) == (40, True)


@pytest.mark.parametrize("word", ["the é🙂 12345 ", "a-long-word-that-is-one-token "])
def test_the_start_of_a_long_prompt_has_the_tokens_of_the_whole(word):
    tokenizer, text = tiny.tokenizer("three"), word * 20_000
    tokenizer.add_tokens(["a-long-word-that-is-one-token"])
    messages = ({"role": "user", "content": "Say"}, {"role": "assistant", "content": text})
    prompt = Encoder(tokenizer, ()).encode(Exchange(messages, is_chat=False))
    whole = tokenizer(f"Say {text}", add_special_tokens=False)["input_ids"]
    assert (prompt.ids, prompt.response.stop) == (whole[: LARGEST_N + 1], LARGEST_N + 1)
