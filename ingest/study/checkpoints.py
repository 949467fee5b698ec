"""Spelling out a study's models and revisions, so that each checkpoint has its own label and its step."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attnlake.ingest.study.option import listed
from attnlake.ingest.study.options import ModelOptions, parse_tags
from attnlake.store.errors import AttnlakeError

OF_WEIGHTS, OF_FILES = "weights:", "files:"
"""The starts of the revisions of a model that was loaded in Python, and of a folder."""

_PLACEHOLDER = re.compile(r"\{(model|revision|step)\}")
_STEP = re.compile(r"(?<![a-z])(?:steps?|checkpoint|ckpt|iter)[-_=]?(\d+)(?![a-z\d]|\.\d)", re.IGNORECASE)


def is_loaded_model(revision: object) -> bool:
    return str(revision).startswith(OF_WEIGHTS)


def is_exact(revision: object) -> bool:
    """Return whether a revision stands for certain weights, which a branch or a tag on the hub does not."""
    return re.match(rf"{OF_WEIGHTS}|{OF_FILES}|[0-9a-f]{{40}}\b", str(revision)) is not None


def refuse_placeholders(*texts: str) -> None:
    """Refuse a name or a tag that a study could not give again, since it would fill in the braces."""
    if found := _PLACEHOLDER.search(" ".join(texts)):
        raise AttnlakeError(f"Only an ingest fills in {found[0]}. Write the value itself.")


def step_in(name: str) -> str | None:
    """Return the training step that a revision or a folder's name tells, if it tells one.

    >>> [step_in(name) for name in ("step1000-tokens4B", "checkpoint-0500", "200", "step10k", "2024-05")]
    ['1000', '500', '200', None, None]
    """
    if name.isdecimal():
        return str(int(name))
    found = _STEP.search(name)
    return str(int(found[1])) if found else None


def each_checkpoint(values: dict[str, Any], where: str) -> Iterator[dict[str, Any]]:
    """Yield an ingest's options once for each of its models in each of its revisions.

    Where there are several, each is tagged with the step that its name tells.
    """
    models = listed(values.get("model")) or (None,)
    revisions = listed(ModelOptions.read({"revision": values.get("revision")}, where).revision)
    label, tags = values.get("label"), parse_tags(values.get("tag") or {})
    if len(revisions) > 1 and not re.search(r"\{(revision|step)\}", str(label)):
        label = f"{label or '{model}'}@{{revision}}"
    for model, revision in itertools.product(models, revisions):
        step = step_in(revision or (Path(model).name if isinstance(model, str | Path) else ""))
        own = {name: _filled(text, revision, step) for name, text in tags.items()}
        if step and len(models) * len(revisions) > 1:
            own.setdefault("step", step)
        own_label = _filled(label, revision, step) if isinstance(label, str) else label
        yield values | {"model": model, "revision": revision, "label": own_label, "tag": own or None}


def _filled(text: str, revision: str | None, step: str | None) -> str:
    for name, value in (("{revision}", revision), ("{step}", step)):
        if name in text and value is None:
            raise AttnlakeError(
                f"{text!r} holds {name}, and a model has none. A step is read from a --revision or a folder "
                "with a name such as step1000 or checkpoint-500."
            )
        text = text.replace(name, value or "")
    return text
