"""Showing the first prompts of a plan exactly as the model will read them, for a dry run."""

from collections import defaultdict

from attnlake.ingest.job.plan import Plan
from attnlake.ingest.model.chosen import ChosenModel
from attnlake.ingest.tokens.chat import shared_start
from attnlake.ingest.tokens.prompt import Prompt
from attnlake.store.keys import Key

_SHOWN_OF_EACH_FAMILY = 2
_MOST_CHARACTERS = 2000


def first_prompts(plan: Plan) -> list[str]:
    """Return a few prompts of each family, with the lead, and with the response between ⟦ and ⟧."""
    by_family: dict[str, list[Key]] = defaultdict(list)
    for key in sorted(key for key, sample in plan.keys.items() if sample.family.kind.is_whole):
        by_family[key.family].append(key)
    keys = [key for own in by_family.values() for key in own[:_SHOWN_OF_EACH_FAMILY]]
    return [
        f"{key.source}: {_marked(plan.model, plan.model.prompt(plan.keys[key], key.n).prefix(key.n))}"
        for key in keys
    ]


def _marked(model: ChosenModel, prompt: Prompt) -> str:
    def decoded(tokens: int) -> str:
        return str(model.tokenizer.decode(prompt.ids[:tokens], clean_up_tokenization_spaces=False))

    text = decoded(len(prompt.ids))
    if prompt.response:
        edges = (len(prompt.lead) + node for node in (prompt.response.start, prompt.response.stop))
        start, end = (shared_start(decoded(tokens), text) for tokens in edges)
        text = f"{text[:start]}⟦{text[start:end]}⟧{text[end:]}"
    if len(text) > _MOST_CHARACTERS:
        return f"{text[: _MOST_CHARACTERS // 2]!r} … {text[-_MOST_CHARACTERS // 2 :]!r}"
    return repr(text)  # This shows line breaks and other control characters, and keeps them off the terminal.
