"""Showing the first prompts of a plan exactly as the model will read them, for a dry run."""

from collections import Counter

from attnlake.ingest.job.plan import Plan
from attnlake.ingest.model.chosen import ChosenModel
from attnlake.ingest.tokens.chat import shared_start
from attnlake.ingest.tokens.prompt import Prompt

_SHOWN_OF_EACH_FAMILY = 2
_MOST_CHARACTERS = 2000


def first_prompts(plan: Plan) -> list[str]:
    """Return a few prompts of each family, with the lead, and with any given response between ⟦ and ⟧."""
    chosen = {key.source: (sample, key.n) for key, sample in plan.keys.items() if sample.family.kind.is_whole}
    chosen |= {task.sample.source.id: (task.sample, task.prompt.n) for task in plan.answers}
    shown, counts = [], Counter[str]()
    for source in sorted(chosen):
        counts[source.family] += 1
        if counts[source.family] <= _SHOWN_OF_EACH_FAMILY:
            sample, n = chosen[source]
            prompt = plan.model.prompt(sample, n)
            shown.append(f"{source}: {_marked(plan.model, prompt.prefix(min(n, prompt.n)))}")
    return shown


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
