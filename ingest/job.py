"""An ingest from start to end: plan every step, then do what is missing."""

import logging
from functools import partial

from attnlake.ingest import tasks
from attnlake.ingest.estimate import Estimate, check_room, estimate
from attnlake.ingest.plan import Plan, make_plan
from attnlake.ingest.study import Options
from attnlake.store.draft import commit
from attnlake.store.errors import NameTakenError
from attnlake.store.lake import Lake
from attnlake.store.leftovers import reclaim
from attnlake.store.records import Change
from attnlake.store.status import Pending
from attnlake.store.tasks import Runner, Shard

log = logging.getLogger("attnlake")


def ingest(
    lake: Lake, steps: list[Options], runner: Runner, shard: Shard, pending: Pending, dry_run: bool
) -> Estimate:
    # All steps are planned first, so that a mistake in the last costs no time and changes nothing.
    catalog, plans = lake.catalog(), []
    start = catalog.commits
    for options in steps:
        plans.append(plan := make_plan(lake, catalog, options, shard, runner.executor, pending))
        bindings = [plan.binding, *(task.binding for task in plan.captures)]
        names = [
            r
            for binding in bindings
            for r in binding.records()
            if r.type in ("model", "family", "source", "tag")
        ]
        catalog = catalog.after([Change(put=tuple(names))])
    cost = estimate(plans)
    if dry_run:
        return cost
    if lake.id is not None:
        if cost.captures or cost.forecast_passes:
            lake.prepare_to_write()
        reclaim(lake)
    check_room(lake, cost.disk_bytes)
    try:
        for options, plan in zip(steps, plans, strict=True):
            current = lake.catalog().commits == start
            while True:
                if not current:
                    plan = make_plan(lake, lake.catalog(), options, shard, runner.executor, pending)
                try:
                    _carry_out(lake, plan, runner)
                    break
                except NameTakenError:
                    # Another process bound a name first. Planning again adopts its states, or refuses.
                    current = False
    finally:
        tasks.unload()
    return cost


def _carry_out(lake: Lake, plan: Plan, runner: Runner) -> None:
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
