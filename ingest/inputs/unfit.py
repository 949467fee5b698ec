"""Prompts that cannot be run as they are."""

import logging
from collections.abc import Mapping

from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import counted

_SHOWN = 5

log = logging.getLogger("attnlake")


class UnfitError(AttnlakeError):
    """What is wrong with one prompt, as the rest of a sentence about it."""


def leave_out(reasons: Mapping[str, str], policy: str, fitting: int) -> None:
    """Refuse or note the unfit prompts, as `--unfit` says. `reasons` goes by each prompt's origin."""
    if not reasons:
        return
    if policy == "refuse":
        raise AttnlakeError(f"{listing(reasons)}\nMend it, or pass --unfit skip to leave such prompts out.")
    if not fitting:
        raise AttnlakeError(f"{listing(reasons)}\nNo prompt is left. Mend it.")
    log.warning(
        "Left out %s of the prompts. The others keep their numbers.\n%s",
        f"{len(reasons):,}",
        listing(reasons),
    )


def listing(reasons: Mapping[str, str]) -> str:
    lines = [f"The prompt ({origin}) {reason}." for origin, reason in list(reasons.items())[:_SHOWN]]
    if len(reasons) > _SHOWN:
        lines.append(f"The list leaves out {counted(len(reasons) - _SHOWN, 'further prompt')}.")
    return "\n".join(lines)
