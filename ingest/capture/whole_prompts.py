"""The one key of each whole prompt, whose n only the model's tokenizer can tell."""

import logging
from collections import defaultdict
from collections.abc import Mapping

import polars as pl

from attnlake.ingest.inputs.exchange import Exchange
from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.inputs.unfit import UnfitError, leave_out, listing
from attnlake.ingest.model.chosen import ChosenModel
from attnlake.ingest.study.options import PromptOptions
from attnlake.ingest.study.ranges import LARGEST_N
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Decoding
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import Key
from attnlake.store.wording import counted

log = logging.getLogger("attnlake")


def whole_keys(
    catalog: Catalog,
    model: ChosenModel,
    samples: list[Sample],
    options: PromptOptions,
    decodings: Mapping[str, Decoding],
) -> dict[Key, Sample]:
    """Return the keys, longest first. A prompt in the lake keeps its n, so a second run tokenizes nothing.

    `decodings` says how the model answers some of the families. A new key of those has only its prompt's n.
    """
    families = list({sample.family.name for sample in samples})
    stored = catalog.keys.frame.filter(pl.col("family").is_in(families), model=model.name)
    known = {
        (family, index): n for family, index, n in stored.select("family", "realization", "n").iter_rows()
    }
    keys: dict[Key, Sample] = {}
    unfit: dict[str, str] = {}
    cut: dict[str, str] = {}
    for sample in samples:
        try:
            n = known.get(sample.source.id) or _length(model, sample, options)
            if sample.source.id not in known and (decoding := decodings.get(sample.family.name)):
                _check_answerable(model, sample, n, decoding)
            if sample.source.id not in known and n > (most := _most(model)):
                count = f"{n:,}" if n <= LARGEST_N else f"over {LARGEST_N:,}"  # The rest is not tokenized.
                reason = f"has {count} tokens, and {model.name} can take {most:,}"
                if options.unfit != "truncate":
                    raise UnfitError(f"{reason}. --unfit truncate would cut its end off")
                n, cut[_place(sample)] = most, reason
        except UnfitError as error:
            unfit[_place(sample)] = str(error)
        else:
            keys[Key(model.name, *sample.source.id, n)] = sample
    leave_out(unfit, options.unfit, len(keys))
    if cut:
        log.warning(
            "Cut the end off %s of the prompts. Their scores, a response's too, count only what is left.\n%s",
            f"{len(cut):,}",
            listing(cut),
        )
    _note_lengths([key for key in keys if key.family not in decodings])
    return dict(sorted(keys.items(), key=lambda item: -item[0].n))


def _length(model: ChosenModel, sample: Sample, options: PromptOptions) -> int:
    assert isinstance(sample.data, Exchange)
    if sample.data.is_chat and not model.tokenizer.chat_template:
        raise AttnlakeError(
            f"The prompt ({_place(sample)}) is a chat, and {model.name} has no chat template. Choose its "
            "chat or Instruct variant with --model, or give plain text without --chat."
        )
    is_open = not sample.data.has_special_tokens and options.special_tokens is not False
    if is_open and (token := model.encoder.opening_special_token(sample.data.messages[0]["content"])):
        raise AttnlakeError(
            f"The prompt ({_place(sample)}) opens with the special token {token!r}, as rendered chats do. "
            "Give its file with --special-tokens to read such spellings as tokens, or pass "
            "--no-special-tokens to keep them as text."
        )
    if (n := model.prompt(sample, LARGEST_N).n) < 2:
        raise UnfitError(f"has {n} token, and a graph needs two")
    return n


def _check_answerable(model: ChosenModel, sample: Sample, n: int, decoding: Decoding) -> None:
    assert isinstance(sample.data, Exchange)
    if sample.data.messages[-1]["role"] == "assistant":
        raise UnfitError("already ends with a response, so --generate has nothing to answer")
    if (room := _most(model) - n) < decoding.max_tokens:
        raise UnfitError(
            f"has {n:,} tokens, which leaves {model.name} room for {max(room, 0):,} more, and --generate "
            f"asks for {decoding.max_tokens:,}"
        )


def _most(model: ChosenModel) -> int:
    return min(LARGEST_N, model.architecture.positions - len(model.lead.tokens))


def _place(sample: Sample) -> str:
    return sample.origin if sample.fields is not None else str(sample)


def _note_lengths(keys: list[Key]) -> None:
    lengths = defaultdict(list)
    for key in keys:
        lengths[key.family].append(key.n)
    for family, ns in lengths.items():
        log.info(
            "%r has %s, the shortest of %d tokens and the longest of %d.",
            family,
            counted(len(ns), "prompt"),
            min(ns),
            max(ns),
        )
