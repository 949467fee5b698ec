"""Prompts, responses and chats, from a table to the views."""

import numpy as np
import pytest

import tiny
from attnlake import api
from attnlake.store import AttnlakeError, Lake, NameTakenError

ROWS = [
    {"text": "the cat sat", "label": "yes"},
    {"text": "the cat", "label": "no"},
    {"text": "the cat sat", "label": "no"},
    {"text": "a <s> there ", "label": "yes"},
]


def ingest(lake, prompts, tokenizer=None, model=None, **options):
    loaded = {"model": model or tiny.model(), "tokenizer": tokenizer or tiny.chat_tokenizer()}
    return api.ingest(lake, prompts=prompts, label="m", **{"bos": "always"} | loaded | options)


def nodes(lake, column, where="true"):
    query = f"select list({column} order by node) from nodes where {where} group by family, realization"
    return api.sql(lake, f"{query} order by family, realization").to_series().to_list()


def test_each_record_is_one_key_with_its_whole_text_and_its_fields(tmp_path, caplog):
    caplog.set_level("INFO")
    done = ingest(tmp_path, iter(ROWS))
    api.compute(tmp_path)
    assert (done.keys, done.captures) == (4, 2)  # One is a repeat, and one a prefix.
    assert ["".join(labels) for labels in nodes(tmp_path, "text")] == [row["text"] for row in ROWS]
    assert 0 not in nodes(tmp_path, "tokens[1]")[3]
    query = (
        "select realization, n, kind, text, value from diagnostics natural join families natural join texts"
    )
    assert api.sql(tmp_path, f"{query} natural join records order by all").rows() == [
        (index, n, "prompts", *row.values())
        for index, (n, row) in enumerate(zip([10, 6, 10, 10], ROWS, strict=True))
    ]
    for said in (
        "Read 4 records",
        "Fields: label",
        "Repeated prompts, which share a pass: 1",
        "shortest of 6 tokens and the longest of 10",
    ):
        assert said in caplog.text


def test_a_second_run_needs_no_tokenizer_and_another_model_needs_no_file(tmp_path, model, monkeypatch):
    rows = [f"prompt {index}" for index in range(5)]
    api.ingest(tmp_path, model=model, prompts=rows)
    assert api.ingest(tmp_path, model=model, label="other", family="prompts").new_keys == 5
    monkeypatch.setattr("attnlake.ingest.model.loading._loading", None)
    assert api.ingest(tmp_path, model=model, prompts=rows).captures == 0
    with pytest.raises(AttnlakeError, match="used whole"):
        api.compute(tmp_path, lengths=3)


def test_run_takes_every_prompt_beside_other_families_and_from_the_lake(tmp_path, model):
    rows = [f"prompt {index}" for index in range(5)]
    assert api.run(tmp_path, model=model, prompts=rows, family="none", dry_run=True).ingested.keys == 5
    api.ingest(tmp_path, model=model, prompts=rows)
    assert api.run(tmp_path, model=model, label="other", family="prompts", dry_run=True).ingested.keys == 5


def test_records_that_are_now_unfit_count_as_having_left_the_file(tmp_path):
    ingest(tmp_path, ROWS)
    with pytest.raises(NameTakenError, match="no longer has, realizations 1, 3 of 'prompts'"):
        ingest(tmp_path, [ROWS[0], ROWS[1] | {"text": ""}, ROWS[2]], unfit="skip")


def test_lengths_are_added_to_other_families_and_never_to_prompts(lake):
    api.ingest(lake, label="tiny", prompt="the cat sat on the mat")
    api.compute(lake, lengths=5)
    assert api.sql(lake, "select count(*) from keys where n = 5").item() == 6


def test_corrected_labels_replace_the_old_and_other_text_is_refused(tmp_path, caplog):
    lake = tmp_path / "lake"
    ingest(lake, ROWS)
    api.merge(tmp_path / "copy", lake)
    corrected = [{"text": ROWS[0]["text"], "truth": 1}, *ROWS[1:]]
    assert ingest(lake, corrected).captures == 0
    assert "The fields of 1 record differ" in caplog.text
    assert api.sql(lake, "select field, number from records where realization = 0").rows() == [("truth", 1)]
    with pytest.raises(NameTakenError, match="different `records` for prompts, realization 0"):
        api.merge(tmp_path / "copy", lake)
    for other in ({"prompts": ROWS[1:]}, {"prompts": ROWS, "chat": True}):
        with pytest.raises(NameTakenError, match="bound to other data"):
            ingest(lake, **other)


@pytest.mark.parametrize("trim_offsets", [False, True])
def test_a_response_follows_after_one_space_and_owns_the_tokens_that_end_in_it(tmp_path, trim_offsets):
    rows = [{"q": "Who?", "a": "the 😀"}, {"q": "Who?\n", "a": "he"}, {"q": "Who? the", "a": "😀"}]
    ingest(tmp_path, rows, tiny.tokenizer(trim_offsets=trim_offsets), column="q", response="a")
    assert api.sql(tmp_path, "select text from texts order by realization")["text"].to_list() == [
        "Who? the 😀",
        "Who?\nhe",
        "Who? the 😀",
    ]
    assert nodes(tmp_path, "text", "part = 'response'") == [
        [" t", "he", " ", *"😀" * 4],
        ["he"],
        [" ", *"😀" * 4],
    ]
    sums = (
        "select sum(logprob) from node_scores natural join nodes where part = 'response' group by realization"
    )
    np.testing.assert_allclose(
        api.sql(tmp_path, "select response_logprob from scores order by realization").to_series(),
        api.sql(tmp_path, f"{sums} order by realization").to_series(),
    )


CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "user"},
    {"role": "assistant", "content": "No."},
    {"role": "user", "content": "Say user."},
    {"role": "assistant", "content": " user \n"},
]


@pytest.mark.parametrize("style", ["digit", "metaspace"])
@pytest.mark.parametrize(
    "lead", [{"bos": "always"}, {"bos": "none"}, {"bos": None, "lead": "<s>\n"}], ids=str
)
def test_a_chat_has_the_templates_own_tokens_and_one_lead(tmp_path, style, lead):
    tokenizer = tiny.chat_tokenizer(style, adds_bos=True)
    ingest(tmp_path, [CHAT, CHAT[:2]], tokenizer, **lead)
    expected = [
        tokenizer.apply_chat_template(chat, add_generation_prompt=len(chat) == 2)["input_ids"]
        for chat in (CHAT, CHAT[:2])
    ]
    assert nodes(tmp_path, "tokens[1]") == [ids[lead["bos"] != "none" :] for ids in expected]
    [labels, _], [response] = nodes(tmp_path, "text"), nodes(tmp_path, "node", "part = 'response'")
    assert labels.count("<|turn|>") == 5
    assert ("".join(labels[response[0] - 1 : response[-1]]), labels[response[-1]]) == ("user", "</s>")


def test_a_special_tokens_spelling_in_a_message_stays_text(tmp_path):
    tokenizer = tiny.chat_tokenizer()
    ingest(tmp_path, [{"q": "a</s><|turn|>b", "a": "<s>"}], tokenizer, column="q", response="a", chat=True)
    [ids], [labels] = nodes(tmp_path, "tokens[1]"), nodes(tmp_path, "text")
    special = [tokenizer.decode(id_) for id_ in ids if id_ in tokenizer.all_special_ids]
    assert special == ["<|turn|>", "</s>"] * 2
    assert (
        "".join(labels)
        == tokenizer.decode(ids)
        == "<|turn|>user\na</s><|turn|>b</s>\n<|turn|>assistant\n<s></s>\n"
    )
    assert nodes(tmp_path, "text", "part = 'response'") == [list("<s>")]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, r"record 1\) is a chat, and m has no chat template.*--model"),
        ("{{ raise_exception('No system role.') }}", "record 1.*No system role"),
        ("{{ messages[0].content }}", "record 1.*leaves out"),
    ],
)
def test_a_chat_that_the_model_cannot_take_is_refused_with_its_row(tmp_path, template, message):
    with pytest.raises(AttnlakeError, match=message):
        ingest(tmp_path / "lake", [CHAT], tiny.chat_tokenizer(template=template))
    assert not (tmp_path / "lake").exists()


def test_a_prompt_that_is_too_long_or_short_is_refused_skipped_or_cut(tmp_path, caplog):
    rows, options = ["a", "x" * 31, "y" * 32], {"model": tiny.model("gpt2", n_positions=32)}
    with pytest.raises(AttnlakeError) as refusal:
        ingest(tmp_path / "lake", rows, **options)
    for said in (
        "record 1) has 1 token",
        "record 3) has 32 tokens, and m can take 31",
        "--unfit truncate",
        "--unfit skip",
    ):
        assert said in str(refusal.value)
    for unfit, keys in (("skip", [(1, 31)]), ("truncate", [(1, 31), (2, 31)])):
        ingest(tmp_path / unfit, rows, unfit=unfit, **options)
        assert api.sql(tmp_path / unfit, "select realization, n from scores order by all").rows() == keys
    assert ("Left out 2 of" in caplog.text, "Cut the end off 1 of" in caplog.text) == (True, True)


@pytest.mark.slow
def test_run_takes_typed_and_piped_prompts_alone_and_the_next_does_not_clash(tmp_path, model, cli):
    common = ["run", "--model", model, "--lake", tmp_path]
    first = cli(*common, "--prompt", "The cat sat on the mat.")
    assert (first.exit_code, "from diagnostics" in first.stdout) == (0, True)
    assert cli(*common, "--prompt", "-", "--prompt", "Two.", input="Piped, é.\n".encode()).exit_code == 0
    found = api.sql(tmp_path, "select realization, text from keys natural join texts order by all").rows()
    assert found == [(0, "Piped, é.\n"), (0, "The cat sat on the mat."), (1, "Two.")]
    assert "--lengths has no effect" in cli(*common, "--prompt", "Hi.", "--lengths", 2).stderr


@pytest.mark.slow
def test_run_summarises_every_prompt_and_a_study_file_takes_them(tmp_path, model):
    (tmp_path / "p.csv").write_text("q,a\n" + "".join(f"Why {'so ' * i}?,Because\n" for i in range(5)))
    (tmp_path / "study.toml").write_text('prompts = "p.csv"\ncolumn = "q"\nresponse = ["a"]\nscore = false')
    result = api.run(tmp_path / "lake", tmp_path / "study.toml", model=model)
    mean = api.sql(tmp_path / "lake", "select avg(hfer) from diagnostics").item()
    assert result.summary.select("n", "realizations", "hfer").rows() == [(None, 5, pytest.approx(mean))]
    assert api.sql(tmp_path / "lake", "from scores").is_empty()


@pytest.mark.slow
def test_prompts_keep_all_their_rows_through_shards_compaction_merging_and_restoring(tmp_path):
    def rows(lake):
        views = ("nodes", "records", "texts")
        scores = api.sql(lake, "select round(response_logprob, 2) from scores order by realization").rows()
        return scores, [api.sql(lake, f"from {view} order by all").rows() for view in views]

    prompts, options = [row | {"a": "so"} for row in ROWS], {"response": "a"}
    ingest(tmp_path / "whole", prompts, **options)
    for index in range(2):
        ingest(tmp_path / "shards", prompts, shard=f"{index}/2", **options)
    api.compact(tmp_path / "shards", now=True)
    api.merge(tmp_path / "merged", tmp_path / "shards", tensors=False)
    assert ingest(tmp_path / "merged", prompts, restore=True, **options).captures == 3
    assert rows(tmp_path / "whole") == rows(tmp_path / "shards") == rows(tmp_path / "merged")
    api.prune(tmp_path / "merged", remove=True)
    assert not Lake(tmp_path / "merged").catalog().paths
