"""The options of `intervene`, each declared once: as a flag, a key of `[[intervene]]` and an argument."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypedDict

from attnlake.ingest.numbers import MOST_REALIZATIONS, Numbers, parse_lengths, parse_numbers
from attnlake.ingest.options import DECLARED, Option, declare, listed, texts

USUAL_HORIZON = 20

Scope = Literal["all", "scored"]


def _layers(value: Any) -> tuple[int, ...] | slice:
    if isinstance(value, str) and value == "all":
        return slice(1, None)
    if isinstance(value, str) and (found := re.fullmatch(r"([1-9]\d*)::([1-9]\d*)", value)):
        return slice(int(found[1]), None, int(found[2]))
    return parse_numbers(value, "--at", least=1)


def _realizations(value: Any) -> tuple[int, ...]:
    return parse_numbers(value, "--realization", least=0, most=MOST_REALIZATIONS)


class WhatIsEdited(TypedDict, total=False):
    edit: Annotated[
        str | Sequence[str] | None,
        Option(
            "skip, head=H, head=all, band=LOW:HIGH, keep-near=W or cut-near=W; several as a,b.",
            metavar="EDIT",
            parse=texts,
            is_repeatable=True,
        ),
    ]
    at: Annotated[
        Numbers | None,
        Option(
            "Layers, from 1: 4,19, 10:20, or 3::4 for every fourth from 3.",
            default="all",
            metavar="LAYERS",
            parse=_layers,
            adds_up=True,
        ),
    ]
    together: Annotated[bool, Option("Edit them all in one run, and not each in turn.", default=False)]
    scope: Annotated[
        Scope, Option("Edit all tokens, or only those that predict the scored nodes.", default="all")
    ]
    controls: Annotated[bool | None, Option("Also run each edit's controls.", default=True)]


class WhatIsMeasured(TypedDict, total=False):
    horizon: Annotated[
        int | None, Option("How many last nodes are scored.", otherwise=f"{USUAL_HORIZON}, or the response")
    ]
    forecast: Annotated[
        bool, Option("Also the change in the error of the first scored state.", default=False)
    ]


class WhichKeys(TypedDict, total=False):
    model: Annotated[Any, Option("Only these models.", parse=listed, is_repeatable=True)]
    family: Annotated[
        str | Sequence[str] | None, Option("Only these families: a,b.", parse=texts, is_repeatable=True)
    ]
    realization: Annotated[
        Numbers | None, Option("Only these realizations: 0,2 or 5:19.", parse=_realizations, adds_up=True)
    ]
    lengths: Annotated[Numbers | None, Option("Only these n.", parse=parse_lengths, adds_up=True)]


class HowItRuns(TypedDict, total=False):
    label: Annotated[str | None, Option("The name in the lake, if --model is its folder in a new place.")]
    tokenizer: Annotated[Any, DECLARED["tokenizer"].option]
    device: Annotated[str | None, DECLARED["device"].option]
    trust_remote_code: Annotated[bool, DECLARED["trust_remote_code"].option]


class EditOptions(WhatIsEdited, WhatIsMeasured, WhichKeys, HowItRuns, total=False):
    """All of them."""


EDIT_DECLARED = declare(
    {
        WhatIsEdited: "The edit",
        WhatIsMeasured: "What is measured",
        WhichKeys: "The keys",
        HowItRuns: "The model",
    }
)
