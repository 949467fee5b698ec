"""Prompts in the forms that data sets publish, checked by what the model would read."""

import ast
import json

import pytest

import tiny
from attnlake import api
from attnlake.ingest.inputs.exchange import Exchange
from attnlake.store import AttnlakeError

TEMPLATE = (
    "{% for tool in tools or [] %}[{{ tool.name }}]{% endfor %}"
    "{% for m in messages %}<|turn|>{{ m.role }}:"
    "{% if m.reasoning_content and loop.last and show_reasoning is not false %}"
    "<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content }}"
    "{% for call in m.tool_calls or [] %}{{ call.function.name }}(){% endfor %}</s>{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant:{% if quick %}now{% endif %}{% endif %}"
)
ASK, ANSWER = {"role": "user", "content": "Why?"}, {"role": "assistant", "content": "So."}
ASKED, ANSWERED = (
    "<|turn|>user:Why?</s><|turn|>assistant:",
    "<|turn|>user:Why?</s><|turn|>assistant:⟦So.⟧</s>",
)


@pytest.fixture
def shown(tmp_path):
    """Return the first prompts of a dry run. Their responses are between ⟦ and ⟧."""

    def shown(prompts, name="a.jsonl", chat_template=TEMPLATE, **options):
        text = prompts if isinstance(prompts, str) else "\n".join(map(json.dumps, prompts))
        (tmp_path / name).write_text(text, "utf-8")
        loaded = {
            "model": tiny.model(),
            "tokenizer": tiny.chat_tokenizer(template=chat_template),
            "label": "m",
        }
        cost = api.ingest(
            tmp_path / "lake", prompts=tmp_path / name, bos="none", dry_run=True, **loaded | options
        )
        return [ast.literal_eval(line.partition(": ")[2]) for line in cost.first_prompts]

    return shown


@pytest.mark.parametrize(
    ("prompt", "response", "joiner", "expected"),
    [
        ("The uncle", "has", None, "The uncle⟦ has⟧"),
        ("The uncle", " has", None, "The uncle⟦ has⟧"),
        ("It is", "42", None, "It is⟦ 42⟧"),
        ("Q:\n", "A", None, "Q:\n⟦A⟧"),
        ("in 18", "31", "", "in 18⟦31⟧"),
        ("Q?", "A", "\n\n", "Q?⟦\n\nA⟧"),
    ],
)
def test_the_joiner_is_never_doubled_and_belongs_to_the_response(shown, prompt, response, joiner, expected):
    assert shown([{"text": prompt, "a": response}], response="a", joiner=joiner) == [expected]


def test_a_template_only_substitutes(shown):
    record = {"q": {"stem": "Is {x} 1?"}, "choices": ["no", "yes"], "extra": "", "a": 1}
    template = "{{{q.stem}}} {choices.1}{extra}:"
    assert shown([record], template=template, response="a") == ["{Is {x} 1?} yes:⟦ 1⟧"]
    for template, message in (
        ("{q.__class__}", "no column"),
        ("{q.stem", "lone brace"),
        ("{choices}", "list"),
    ):
        with pytest.raises(AttnlakeError, match=message):
            shown([record], template=template)


def test_nested_records_each_give_a_prompt_and_keep_the_outer_fields(tmp_path, shown, model):
    questions = [
        {"question": "Who?", "answers": [{"text": "Ann"}]},
        {"question": "How?", "answers": [{"text": "Well"}]},
    ]
    squad = {"version": 1, "data": [{"title": "T", "paragraphs": [{"context": "Hm.", "qas": questions}]}]}
    options = {"template": "{context} {question}", "response": "answers.0.text"}
    assert shown(json.dumps(squad), "a.json", **options) == ["Hm. Who?⟦ Ann⟧", "Hm. How?⟦ Well⟧"]
    api.ingest(tmp_path / "lake", model=model, prompts=tmp_path / "a.json", column="question")
    assert (
        api.sql(tmp_path / "lake", "select value from records where field = 'title'").rows() == [("T",)] * 2
    )


CALL = {"role": "assistant", "tool_calls": [{"function": {"name": "tide", "arguments": "{}"}}]}
THOUGHT = "<|turn|>user:Why?</s><|turn|>assistant:⟦<think>Hm.</think>So.⟧</s>"
CHATS = {
    "ShareGPT": (
        {"conversations": [{"from": "human", "value": "Why?"}, {"from": "gpt", "value": "So."}]},
        {},
        ANSWERED,
    ),
    "parts": ({"messages": [ASK, ANSWER | {"content": [{"text": "S"}, {"text": "o."}]}]}, {}, ANSWERED),
    "a response of messages": ({"prompt": [ASK], "a": [ANSWER]}, {"response": "a"}, ANSWERED),
    "a response that repeats the prompt": (
        {"prompt": "Why?", "a": [ASK, ANSWER]},
        {"response": "a"},
        ANSWERED,
    ),
    "other names of roles": ({"messages": [ASK | {"role": "Human"}, ANSWER | {"role": "gpt"}]}, {}, ANSWERED),
    "a response with a system message": (
        {"prompt": "Why? ", "a": [{"role": "system", "content": "Be."}, ASK, ANSWER]},
        {"response": "a"},
        f"<|turn|>system:Be.</s>{ANSWERED}",
    ),
    "a field that is no system message": ({"messages": [ASK], "system": "m1"}, {"system": ""}, ASKED),
    "a tool call": ({"messages": [ASK, CALL]}, {}, f"{ASKED}⟦tide()⟧</s>"),
    "tools": ({"messages": [ASK], "tools": [{"name": "tide"}]}, {}, f"[tide]{ASKED}"),
    "its own options": ({"messages": [ASK], "chat_template_kwargs": {"quick": True}}, {}, f"{ASKED}now"),
    "an option": ({"messages": [ASK]}, {"chat_option": "quick=true"}, f"{ASKED}now"),
    "a system message": (
        {"text": "Why?", "to": "Al"},
        {"system": "Be {to}."},
        f"<|turn|>system:Be Al.</s>{ASKED}",
    ),
    "reasoning apart": ({"messages": [ASK, ANSWER | {"reasoning_content": "Hm."}]}, {}, THOUGHT),
    "reasoning inside": ({"messages": [ASK, ANSWER | {"content": "<think>Hm.</think>So."}]}, {}, THOUGHT),
    "reasoning dropped": (
        {"messages": [ASK, ANSWER | {"reasoning_content": "Hm."}]},
        {"reasoning": "drop"},
        ANSWERED,
    ),
}


@pytest.mark.parametrize("form", CHATS)
def test_a_chat_reaches_its_template_whole(shown, form):
    record, options, expected = CHATS[form]
    assert shown([record], **options) == [expected]


@pytest.mark.parametrize(
    ("record", "options", "message"),
    [
        ({"messages": [ASK], "tools": [{"name": "tide"}]}, {}, "tools=null"),
        ({"messages": [ASK, CALL]}, {}, "has tool calls"),
        ({"messages": [ASK, ANSWER | {"reasoning_content": "Hm."}]}, {}, "--reasoning drop"),
        ({"messages": [ASK]}, {"chat_option": "quick=true"}, "no option 'quick'"),
        ({"messages": [ASK | {"content": [{"type": "image"}]}]}, {}, "such as an image"),
    ],
)
def test_what_the_template_would_leave_out_is_refused(shown, record, options, message):
    with pytest.raises(AttnlakeError, match=message):
        shown([record], chat_template=tiny.CHAT_TEMPLATE, **options)


def test_rendered_text_is_refused_until_its_special_tokens_are_settled(tmp_path):
    options = {"model": tiny.model(), "tokenizer": tiny.chat_tokenizer(), "label": "m", "bos": "none"}
    with pytest.raises(AttnlakeError, match="--special-tokens"):
        api.ingest(tmp_path, prompts=[ASKED], **options)
    for name, are_tokens in (("tokens", True), ("text", False)):
        api.ingest(tmp_path, prompts=[ASKED], special_tokens=are_tokens, name=name, **options)
    first_nodes = api.sql(tmp_path, "select family, text from nodes where node = 1 order by all").rows()
    assert first_nodes == [("text", "<"), ("tokens", "<|turn|>")]


def test_another_model_reads_a_stored_family_with_the_same_settings(tmp_path):
    options = {"model": tiny.model(), "tokenizer": tiny.chat_tokenizer(template=TEMPLATE), "bos": "none"}
    api.ingest(tmp_path, label="a", prompts=[[ASK]], chat_option="quick=true", name="chat", **options)
    api.ingest(
        tmp_path, label="a", prompts=[{"text": "in 18", "a": "31"}], response="a", joiner="", **options
    )
    api.ingest(tmp_path, label="b", family="chat,prompts", **options)
    query = "select string_agg(text, '' order by node) from nodes where model = 'b' group by family"
    assert sorted(api.sql(tmp_path, query).to_series()) == [f"{ASKED}now", "in 1831"]


@pytest.mark.parametrize(
    ("name", "text", "options", "message", "settling"),
    [
        ("a.txt", "One two.\t1\nThree.\t0\n", {}, "--no-header", {"header": False, "column": 1}),
        ("a.tsv", "x\tOne two.\ny\tThree.\n", {"column": 2}, "--no-header", {"header": False}),
        ("a.csv", "One two.,None\nThree.,4\n", {"column": 1}, "--no-header", {"header": False}),
        ("a.csv", "Item,Vote\ntext,label\nOne two.,1\nThree.,0\n", {}, "--skip-rows", {"skip_rows": 1}),
    ],
)
def test_a_table_that_can_be_read_in_two_ways_is_refused(shown, name, text, options, message, settling):
    with pytest.raises(AttnlakeError, match=message):
        shown(text, name, **options)
    assert shown(text, name, **options, **settling) == ["One two.", "Three."]


def test_stray_quotation_marks_are_text_with_quote_none(shown):
    assert shown('text\tlabel\n"One\t1\nTwo"\t0\n', "a.tsv", quote="none") == ['"One', 'Two"']


def test_the_command_line_refuses_a_typed_line_break_and_shows_the_prompts(tmp_path, model, cli):
    (tmp_path / "a.csv").write_text("q,a\nWhy?,So.\n")
    command = ["ingest", "--model", model, "--prompts", tmp_path / "a.csv", "--response", "a", "--dry-run"]
    command += ["--lake", tmp_path / "lake", "--template"]
    assert "$'...\\n'" in cli(*command, "Q: {q}\\nA:").stderr
    assert "'<s>Q: Why?\\nA:⟦ So.⟧'" in cli(*command, "Q: {q}\nA:").stdout


def test_a_family_whose_joiner_was_not_kept_goes_on_only_where_its_scores_were_right(
    tmp_path, model, monkeypatch
):
    def ingest(response, **options):
        rows = [{"text": "It is", "a": response}]
        return api.ingest(tmp_path, model=model, prompts=rows, response="a", name=response.strip(), **options)

    with monkeypatch.context() as as_in_format_2:
        as_in_format_2.setattr(Exchange, "settings", {})
        ingest("so")
        ingest("42")
    assert ingest("so").new_keys == 0
    with pytest.raises(AttnlakeError, match="--replace"):
        ingest("42")
    with pytest.raises(AttnlakeError, match=r"in an older way.*--replace"):
        api.ingest(tmp_path, model=model, label="other", family="42")
    assert ingest("42", replace=True).new_keys == 1


def test_reasoning_that_a_lake_kept_outside_the_response_is_not_mixed_with_the_new(tmp_path, monkeypatch):
    options = {"model": tiny.model(), "tokenizer": tiny.chat_tokenizer(template=TEMPLATE), "bos": "none"}
    options |= {"label": "m", "prompts": [[ASK, ANSWER | {"reasoning_content": "Hm."}]]}
    with monkeypatch.context() as as_in_format_2:
        as_in_format_2.setattr(Exchange, "settings", {})
        api.ingest(tmp_path, **options)
    with pytest.raises(AttnlakeError, match="--replace"):
        api.ingest(tmp_path, **options)


@pytest.mark.parametrize(
    ("text", "name", "options", "message"),
    [
        ('{"prompt": "a b", "messages": []}', "a.jsonl", {}, "both `prompt` and `messages`"),
        (json.dumps({"messages": [ASK], "system": "Be."}), "a.jsonl", {}, "--system '{system}'"),
        (
            '{"qs": [{"q": "a"}, {"q": "b"}], "as": [{"a": "c"}, {"a": "d"}]}',
            "a.jsonl",
            {"column": "q", "response": "a"},
            "cannot be paired",
        ),
        ('text\tlabel\nPlain.\t1\n"Well, stop."\t0\n', "a.tsv", {}, "--quote none"),
        ("int a = 1;,0\nreturn b;,1\n", "a.csv", {"header": False, "column": 1}, "--delimiter"),
        ('{"text": "a b"}\n', "a.txt", {}, "look like JSON"),
        (
            json.dumps({"messages": [ASK | {"role": "tool"}, ASK]}),
            "a.jsonl",
            {"chat_template": "{{ messages[-1].content }}"},
            "role 'tool'",
        ),
    ],
)
def test_what_would_change_or_lose_a_prompt_is_refused(shown, text, name, options, message):
    with pytest.raises(AttnlakeError, match=message):
        shown(text, name, **options)
