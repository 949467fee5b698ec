"""An ingest from start to end: plan every step, then do what is missing."""

import logging
from dataclasses import dataclass
from functools import partial

from attnlake.ingest import capturing, tasks, worker
from attnlake.ingest.estimate import Estimate, check_room, estimate
from attnlake.ingest.plan import Plan, make_plan, make_request
from attnlake.ingest.step import Step
from attnlake.store.batch import Batch
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Change
from attnlake.store.draft import commit
from attnlake.store.errors import AttnlakeError, NameTakenError
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.upkeep.leftovers import reclaim

log = logging.getLogger("attnlake")


def ingest(lake: Lake, steps: list[Step], runner: Runner, dry_run: bool) -> Estimate:
    job = _Job(lake, runner)
    try:
        plans = job.plan_all(lake.catalog(), steps)
        cost = estimate(plans)
        if dry_run:
            _note_open_leads(plans)
            return cost
        if lake.id is not None:
            if cost.captures or cost.forecast_passes:
                lake.prepare_to_write()
            reclaim(lake)
        check_room(lake, cost.disk_bytes)
        done = [job.carry_out(step, plan) for step, plan in zip(steps, plans, strict=True)]
        return estimate(done)
    finally:
        worker.unload()


@dataclass(frozen=True)
class _Job:
    lake: Lake
    runner: Runner

    def plan(self, catalog: Catalog, step: Step) -> Plan:
        request = make_request(self.lake, catalog, step, self.runner)
        return make_plan(self.lake, request.replacement.applied_to(catalog), request)

    def plan_all(self, catalog: Catalog, steps: list[Step]) -> list[Plan]:
        """Before any runs, so that a mistake in the last step costs no time and changes nothing."""
        plans: list[Plan] = []
        for step in steps:
            earlier = {sample.source.id for plan in plans for sample in plan.request.samples}
            plans.append(plan := self.plan(catalog, step))
            if clashing := [source for source in plan.request.replacement.stale if source.id in earlier]:
                raise AttnlakeError(
                    f"Two steps of the study give {clashing[0].family!r} different data, so one would "
                    "replace the other's results. Give each its own `name`."
                )
            bindings = [plan.binding, *(task.binding for task in plan.captures)]
            names = (record for binding in bindings for record in binding.records() if record.type != "key")
            if len(plans) < len(steps):
                catalog = plan.catalog.after([Change(put=tuple(names))])
        return plans

    def carry_out(self, step: Step, plan: Plan) -> Plan:
        """Returns the plan that was followed in the end."""
        catalog = self.lake.catalog()
        if catalog is not plan.catalog:
            plan = self.plan(catalog, step)
        if plan.needs_trial:
            plan.request.subject.try_out()
        if plan.request.replacement:  # Only now, so that a model that fails its trial costs no results.
            plan.request.replacement.commit(self.lake)
            catalog = self.lake.catalog()
        if plan.needs_trial or plan.request.replacement:
            plan = make_plan(self.lake, catalog, plan.request)
        try:
            self._run(plan)
        except NameTakenError:
            # Another process bound a name first. Planning again adopts its states and lead, or refuses.
            return self.carry_out(step, self.plan(self.lake.catalog(), step))
        return plan

    def _run(self, plan: Plan) -> None:
        lake, runner = self.lake, self.runner
        if runner.is_remote:
            lake.prepare_to_write()
        if plan.binding.samples:
            commit(lake, plan.binding.records(), [*plan.binding.lacking_parts(lake.catalog()), *plan.nodes])
        groups = capturing.group_captures(tasks.with_forecasts(plan.captures, plan.forecasts))
        underflowed = sum(runner.run_lots("capture", partial(capturing.run_captures, lake), groups))
        if underflowed:
            log.warning(
                "%s rows of single heads had all their weight on the lead, and were left out of the head "
                "mean. See `underflowed_rows` in the view `captures`.",
                f"{underflowed:,}",
            )
        catalog = lake.catalog()
        left = [forecast for forecast in plan.forecasts if not forecast.is_done(catalog)]
        with Batch(lake) as batch:
            for parts, made_from in runner.run("forecast", tasks.run_forecast, left, len(left)):
                batch.add(parts, made_from)


def _note_open_leads(plans: list[Plan]) -> None:
    for plan in plans:
        subject = plan.request.subject
        if plan.captures and subject.model.lead is None:
            log.info(
                "Planned %s with the lead %r. The run probes it, and may add a newline.",
                subject.name,
                subject.lead.text,
            )
