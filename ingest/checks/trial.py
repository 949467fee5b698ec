"""Running a model briefly before an ingest, to settle what its plan could only assume."""

import gc
import logging
from dataclasses import dataclass, replace
from functools import partial

from attnlake.ingest.capture.forward_pass import hub_share
from attnlake.ingest.checks.examination import CheckInput, Examination
from attnlake.ingest.model.chosen import ChosenModel
from attnlake.ingest.model.default_dtype import Fallback
from attnlake.ingest.model.failures import DtypeError
from attnlake.ingest.model.loader import ModelLoader, unload
from attnlake.ingest.model.network import Network
from attnlake.ingest.model.probe import COARSE_ROUNDING
from attnlake.ingest.tokens import lead as leads
from attnlake.ingest.tokens.lead import HUB_LIMIT, Lead
from attnlake.ingest.tokens.prompt import Prompt
from attnlake.store.definitions.settings import Dtype
from attnlake.store.errors import AttnlakeError
from attnlake.store.runner import Runner

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class _Findings:
    """The results of a trial, as the worker that ran the model reports them."""

    hub_shares: dict[Lead, float]
    """The hub share after each lead that was tried, up to the first lead that takes the attention sink."""
    shared_positions: int
    notes: list[str]


def try_out(model: ChosenModel, runner: Runner, lead_must_work: bool = True) -> None:
    """Run the model where it is to run, and settle its dtype, its lead and whether prefixes share a pass.

    With `lead_must_work`, a lead that fails to take the sink is refused, unless the user chose it.
    """
    if fallback := model.unchecked_fallback:
        model.update_record(dtype=_first_dtype_that_passes(fallback, model, runner))
        model.unchecked_fallback = None
    is_open, candidates = model.record.lead is None, [model.lead]
    if is_open:
        candidates.append(leads.with_newline(model.tokenizer, model.lead))
    prompts = {lead: model.trial_prompt(lead) for lead in candidates}
    findings = runner.call(partial(_try_leads, model.loader), prompts)
    for note in findings.notes:
        log.warning(note)
    model.shared_positions, shares = findings.shared_positions, findings.hub_shares
    best = min(shares, key=shares.__getitem__)
    if lead_must_work and not model.lead_is_chosen_by_user:
        leads.require_working(model.name, shares)
        if is_open:
            leads.explain_choice(model.name, best, shares)
    model.bind_lead(best, shares[best])


def _try_leads(loader: ModelLoader, prompts: dict[Lead, Prompt]) -> _Findings:
    shares = {}
    with loader.running() as network:
        for lead, prompt in prompts.items():
            shares[lead] = network.recall(_hub_share_after, prompt.lead, prompt.tokens.tolist())
            if shares[lead] <= HUB_LIMIT:
                break
    return _Findings(shares, network.shared_positions, _notes(network))


def _hub_share_after(network: Network, lead: tuple[int, ...], tokens: list[int]) -> float:
    return hub_share(network, Prompt.of_tokens(tokens, lead), network.layers)


def _notes(network: Network) -> list[str]:
    name, notes = network.name, []
    if network.attention_path == "general":
        notes.append(f"{name} takes the general path, which is slower and holds one layer's heads at once.")
    if not network.shared_positions:
        notes.append(
            f"In {name} a prefix may depend on what follows it, as it does with 8-bit activations. So each n "
            "takes a pass of its own."
        )
    if network.rounding_error > COARSE_ROUNDING:
        notes.append(
            f"In {network.dtype}, rounding moves {network.rounding_error:.0%} of the attention in a layer of "
            f"{name}. `attnlake check` shows what that does to the diagnostics; --dtype float32 avoids it."
        )
    return notes


def _first_dtype_that_passes(fallback: Fallback, model: ChosenModel, runner: Runner) -> Dtype:
    """Check the model in each dtype of the fallback, and refuse the model if it passes in none."""
    given, failures = CheckInput.for_model(model), []
    for dtype in fallback.dtypes:
        loader = replace(model.loader, record=model.record.model_copy(update={"dtype": dtype}))
        failure = runner.call(partial(_failure, loader), given)
        if failure is None:
            log.info(
                "%s runs in %s, in which it passes the check. It cannot run in float32, since %s.",
                model.name,
                dtype,
                fallback.reason,
            )
            return dtype
        failures.append(f"In {dtype}, {failure}.")
    raise AttnlakeError(
        f"{model.name} cannot run in float32, since {fallback.reason}, and it does not pass the check in 16 "
        f"bits. {' '.join(failures)} {fallback.way_to_float32}, or pass --dtype {fallback.dtypes[0]} "
        "to accept that. `attnlake check` with that --dtype shows the details."
    )


def _failure(loader: ModelLoader, given: CheckInput) -> str | None:
    """Return why the model fails the check, or None if it passes. A model that passes stays loaded."""
    try:
        failure = _examine(loader, given)
    except DtypeError:
        failure = "it overflows or cannot be loaded"
    if failure:
        unload()
        gc.collect()  # There is no room for the next dtype's weights beside these.
    return failure


def _examine(loader: ModelLoader, given: CheckInput) -> str | None:
    with loader.running() as network:
        examination = Examination(network, given)
        if not examination.has_float32_reference:
            return "its rounding cannot be measured, since its layers take no float32 values"
        lines = examination.lines(examination.capture())
    failed = [f"{line.topic} ({line.finding})" for line in lines if line.passed is False]
    return f"it fails on {' and '.join(failed)}" if failed else None
