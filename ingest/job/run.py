"""An ingest from start to end: plan every step, and then do what is missing."""

import logging
from collections import Counter
from dataclasses import replace
from functools import partial

from attnlake.ingest.capture.measurer import Measurer
from attnlake.ingest.forecast.task import run_forecast
from attnlake.ingest.generate.plan import lots_of
from attnlake.ingest.generate.task import run_answers
from attnlake.ingest.job.estimate import Estimate, check_room, estimate
from attnlake.ingest.job.plan import Plan, plans_for_keys
from attnlake.ingest.job.preview import first_prompts
from attnlake.ingest.model.loader import unload
from attnlake.ingest.study.options import IngestOptions
from attnlake.store.batch import Batch
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Change
from attnlake.store.draft import commit
from attnlake.store.errors import AttnlakeError, NameTakenError
from attnlake.store.keys import Key
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.upkeep.leftovers import reclaim
from attnlake.store.wording import counted

log = logging.getLogger("attnlake")


def ingest(
    lake: Lake, steps: list[IngestOptions], measurer: Measurer, runner: Runner, dry_run: bool
) -> Estimate:
    """Carry out the steps, and return what that took. With `dry_run`, only return what it would take."""
    try:
        catalog = lake.catalog()
        plans = _plan_all(lake, catalog, steps, measurer, runner)
        cost = estimate(plans)
        if dry_run:
            _note_open_leads(plans)
            return replace(cost, first_prompts=tuple(text for plan in plans for text in first_prompts(plan)))
        _add_inputs_to_history(lake, plans)
        if lake.id is not None:
            if cost.captures or cost.forecast_passes:
                lake.prepare_to_write()
            reclaim(lake)
        check_room(lake, cost.disk_bytes)
        followed = []
        for plan in plans:
            if lake.catalog().position != catalog.position:  # An earlier step, or another job, has committed.
                plan = Plan(lake, lake.catalog(), plan.options, runner, plan.recipe.measurer)
            followed.append(_carry_out(lake, plan, runner))
        return estimate(followed)
    finally:
        unload()


def keys_of_study(lake: Lake, steps: list[IngestOptions], runner: Runner) -> frozenset[Key]:
    """Return the keys of a study that has been ingested."""
    try:
        plans = plans_for_keys(lake, lake.catalog(), steps, runner)
        return frozenset(key for plan in plans for key in plan.keys)
    finally:
        unload()


def _plan_all(
    lake: Lake, catalog: Catalog, steps: list[IngestOptions], measurer: Measurer, runner: Runner
) -> list[Plan]:
    """Plan every step before any runs, so that a mistake in the last costs no time and changes nothing."""
    plans: list[Plan] = []
    for step in steps:
        if plans and (plans[-1].keys or plans[-1].answers):
            catalog = plans[-1].catalog.after([Change(put=tuple(plans[-1].names))])
        earlier = {sample.source.id for plan in plans for sample in plan.samples}
        plans.append(Plan(lake, catalog, step, runner, measurer))
        if clashing := [source for source in plans[-1].replacement.stale if source.id in earlier]:
            raise AttnlakeError(
                f"Two steps of the study give {clashing[0].family!r} different data, so one would replace "
                "the other's results. Give each its own `name`."
            )
    return plans


def _add_inputs_to_history(lake: Lake, plans: list[Plan]) -> None:
    """Note which of the user's families the steps take, and the files that those were read from."""
    families = {sample.family.name: sample.family for plan in plans for sample in plan.samples}
    readings = {name: family.reading for name, family in families.items() if family.reading}
    lake.amend_command(own_families=tuple(readings))
    lake.add_files(reading.file for reading in readings.values() if reading.file)


def _carry_out(lake: Lake, plan: Plan, runner: Runner) -> Plan:
    """Try the model and make the plan's passes. Return the plan that was followed in the end."""
    model = plan.model
    if plan.needs_trial:
        from attnlake.ingest.checks.trial import try_out

        lake.amend_command(device=model.device)
        assumed = model.record.dtype, model.lead, model.shared_positions
        try_out(model, runner)
        if (model.record.dtype, model.lead, model.shared_positions) != assumed:
            plan.choose_passes()
    if plan.replacement:  # Only now, so that a model that fails its trial costs no results.
        plan.replacement.commit(lake)
    try:
        if runner.is_remote:
            lake.prepare_to_write()
        if plan.without_pass.samples:
            commit(
                lake, plan.without_pass.records(model.record), plan.without_pass.lacking_parts(lake.catalog())
            )
        _capture(lake, plan, runner)
        _answer(lake, plan, runner)
        _forecast(lake, plan, runner)
    except NameTakenError:
        # Another process bound a name first. Planning again adopts its states and lead, or refuses.
        return _carry_out(
            lake, Plan(lake, lake.catalog(), plan.options, runner, plan.recipe.measurer), runner
        )
    return plan


def _capture(lake: Lake, plan: Plan, runner: Runner) -> None:
    if not plan.captures:
        return
    from attnlake.ingest.capture.run import group_captures, run_captures

    run_group = partial(run_captures, lake, plan.model.loader, plan.recipe)
    if underflowed := sum(runner.run_lots("capture", run_group, group_captures(plan.captures))):
        log.warning(
            "%s of single heads had all the weight on the lead, and so no part in the head mean. See "
            "`underflowed_rows` in the view `captures`.",
            counted(underflowed, "row"),
        )


def _answer(lake: Lake, plan: Plan, runner: Runner) -> None:
    if not plan.answers:
        return
    run_lot = partial(run_answers, lake, plan.model.loader, plan.recipe)
    lots = runner.run_lots("answer", run_lot, list(lots_of(plan.answers)))
    endings = Counter(ending for lot in lots for ending in lot)
    if endings["limit"]:
        log.warning(
            "The limit of --generate cut off %s of %s. The view `answers` marks them with ended = 'limit'.",
            f"{endings['limit']:,}",
            counted(endings.total(), "new answer"),
        )


def _forecast(lake: Lake, plan: Plan, runner: Runner) -> None:
    """Make the forecasts that could not share a capture's pass."""
    catalog = lake.catalog()
    if left := [task for task in plan.forecasts if not task.is_done(catalog)]:
        with Batch(lake) as batch:
            for parts, made_from in runner.run(
                "forecast", partial(run_forecast, plan.model.loader), left, len(left)
            ):
                batch.add(parts, made_from)


def _note_open_leads(plans: list[Plan]) -> None:
    for plan in plans:
        if (plan.captures or plan.answers) and plan.model.record.lead is None:
            log.info(
                "Planned %s with the lead %r. The real run tries that lead, and may add a newline.",
                plan.model.name,
                plan.model.lead.text,
            )
