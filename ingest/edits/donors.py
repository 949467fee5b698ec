"""Choosing the keys that patches and means are taken from, and refusing a donor that does not line up."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from attnlake.ingest.edits.options import EditOptions
from attnlake.ingest.tokens.prompt import Prompt
from attnlake.store.catalog.selection import Selection
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Entry
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import Key
from attnlake.store.wording import as_ranges

_SHOWN_NODES = 40


@dataclass(frozen=True)
class DonorKeys:
    """The keys that an edit takes activations from. The fields are columns of the table `run_effects`."""

    donor: str
    donor_realizations: str
    donor_lengths: str
    donor_hash: str

    @classmethod
    def of(cls, prompts: Mapping[Key, Prompt]) -> "DonorKeys":
        """Describe some keys of one family, so that a view can tell whether the lake still has the same."""
        keys = sorted(prompts)
        prompt_ids = ",".join(prompts[key].prefix_ids[-1] for key in keys)
        realizations, lengths = as_ranges(key.realization for key in keys), as_ranges(key.n for key in keys)
        return cls(keys[0].family, realizations, lengths, hashlib.sha256(prompt_ids.encode()).hexdigest())


def paired_donors(catalog: Catalog, family: str, entries: Sequence[Entry]) -> dict[Entry, Entry]:
    """Return each key's donor: the key of the family with the same model and realization.

    It has the same n too, unless the family is of prompts, whose responses may differ in length.
    """
    by_run = defaultdict(list)
    for donor in Selection(families=[family]).entries(catalog):
        by_run[donor.key.model, donor.key.realization].append(donor)
    donors = {}
    for entry in entries:
        key = entry.key
        found = by_run[key.model, key.realization]
        if not catalog.families[family].kind.is_whole:
            found = [donor for donor in found if donor.key.n == key.n]
        if len(found) != 1:
            raise AttnlakeError(
                f"The key ({key}) has no donor in {family!r}. Ingest that family in the same way, or leave "
                "the key out with --model, --family, --realization or --lengths."
            )
        donors[entry] = found[0]
    return donors


def keys_of_mean(catalog: Catalog, options: EditOptions, model: str, family: str) -> list[Entry]:
    """Return the family's keys that `--realization` and `--lengths` choose, whichever shard they are in."""
    entries = replace(options.selection, models=[model], families=[family]).entries(catalog)
    if not entries:
        raise AttnlakeError(
            f"{model} has no key of {family!r} to take a mean over. Ingest that family, or widen "
            "--realization and --lengths, which choose the donor's keys too."
        )
    return entries


def check_lined_up(catalog: Catalog, key: Key, prompt: Prompt, donor_key: Key, donor: Prompt) -> None:
    """Refuse a donor that does not have as many tokens in each node as the prompt has."""
    ours, theirs = ([len(group) for group in each.groups] for each in (prompt, donor))
    if ours == theirs and prompt.lead == donor.lead:
        return
    pairs = list(zip(ours, theirs, strict=False))
    uneven = next((node for node, (own, other) in enumerate(pairs) if own != other), None)
    if uneven is None:
        problem = f"it has {donor.n:,} nodes, and the prompt has {prompt.n:,}"
        unlike = (node for node in range(len(pairs)) if prompt.labels[node] != donor.labels[node])
        around = next(unlike, len(pairs))
    else:
        problem = f"its node {uneven + 1} has {theirs[uneven]} tokens, and the prompt's has {ours[uneven]}"
        around = uneven
    lines = [
        f"  {each.source} ({catalog.sources[each.source].origin}): {tokenization(own, around)}"
        for each, own in ((key, prompt), (donor_key, donor))
    ]
    raise AttnlakeError(
        f"Under {key.model}, a donor does not line up with its prompt: {problem}.\n" + "\n".join(lines) + "\n"
        "A patch needs as many tokens in each node. Reword one of the two, or leave them out with "
        "--realization."
    )


def tokenization(prompt: Prompt, around: int) -> str:
    """Show the nodes near one node, with bars between them. A node of several tokens has their count."""
    first = max(0, min(around - _SHOWN_NODES // 2, prompt.n - _SHOWN_NODES))
    nodes = list(zip(prompt.labels, prompt.groups, strict=True))[first : first + _SHOWN_NODES]
    shown = [repr(label)[1:-1] + (f" ({len(group)})" if len(group) > 1 else "") for label, group in nodes]
    before, after = "…" if first else "", "…" if first + _SHOWN_NODES < prompt.n else ""
    return f"{before}|{'|'.join(shown)}|{after}"
