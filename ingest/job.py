"""An ingest from start to end: plan every step, then do what is missing."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

from attnlake.ingest import tasks
from attnlake.ingest.estimate import Estimate, check_room, estimate
from attnlake.ingest.plan import Plan, make_plan
from attnlake.ingest.study import Options
from attnlake.store.catalog import Catalog
from attnlake.store.draft import commit
from attnlake.store.errors import NameTakenError
from attnlake.store.lake import Lake
from attnlake.store.leftovers import reclaim
from attnlake.store.records import Change
from attnlake.store.status import Finished
from attnlake.store.tasks import Runner, Shard

Planner = Callable[[Catalog], Plan]

log = logging.getLogger("attnlake")


def ingest(
    lake: Lake, steps: list[Options], runner: Runner, shard: Shard, finished: Finished, dry_run: bool
) -> Estimate:
    planners = [
        partial(make_plan, lake, options=o, shard=shard, executor=runner.executor, finished=finished)
        for o in steps
    ]
    start = lake.catalog()
    plans = _plan_all(start, planners)
    cost = estimate(plans)
    if dry_run:
        return cost
    if lake.id is not None:
        if cost.captures or cost.forecast_passes:
            lake.prepare_to_write()
        reclaim(lake)
    check_room(lake, cost.disk_bytes)
    try:
        for planner, plan in zip(planners, plans, strict=True):
            catalog = lake.catalog()
            _carry_out(lake, plan if catalog is start else planner(catalog), planner, runner)
    finally:
        tasks.unload()
    return cost


def _plan_all(catalog: Catalog, planners: Sequence[Planner]) -> list[Plan]:
    """Before any runs, so that a mistake in the last step costs no time and changes nothing."""
    plans = []
    for planner in planners:
        plans.append(plan := planner(catalog))
        bindings = [plan.binding, *(task.binding for task in plan.captures)]
        names = (record for binding in bindings for record in binding.records() if record.type != "key")
        catalog = catalog.after([Change(put=tuple(names))])
    return plans


def _carry_out(lake: Lake, plan: Plan, planner: Planner, runner: Runner) -> None:
    try:
        _run(lake, plan, runner)
    except NameTakenError:
        # Another process bound a name first. Planning again adopts its states, or refuses.
        _carry_out(lake, planner(lake.catalog()), planner, runner)


def _run(lake: Lake, plan: Plan, runner: Runner) -> None:
    if runner.executor:
        lake.prepare_to_write()
    if plan.binding.samples:
        commit(lake, plan.binding.records(), plan.binding.rows())
    underflowed = sum(
        runner.run("capture", partial(tasks.run_capture, lake), plan.captures, len(plan.captures))
    )
    if underflowed:
        log.warning(
            "%s rows of single heads had all their weight on BOS, and were left out of the head mean. "
            "See `underflowed_rows` in the view `captures`.",
            f"{underflowed:,}",
        )
    list(runner.run("forecast", partial(tasks.run_forecast, lake), plan.forecasts, len(plan.forecasts)))
