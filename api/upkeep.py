"""The public calls that look after a lake: counting, checking, pruning, merging and compacting."""

import functools
from collections.abc import Callable
from typing import Annotated

from attnlake.api.arguments import AnyLake, OnProgress, public
from attnlake.api.lakes import open_lake, refreshing, writing
from attnlake.api.recording import recorded
from attnlake.compute.runners import TaskRunner, local
from attnlake.ingest.study.filters import Families, Lengths, Models, Realizations, select_keys
from attnlake.ingest.study.option import Option
from attnlake.store.lake import Lake, Location
from attnlake.store.upkeep import compact as compacting
from attnlake.store.upkeep import merge as merging
from attnlake.store.upkeep import prune as pruning
from attnlake.store.upkeep import status as counting
from attnlake.store.upkeep import verify as verifying
from attnlake.store.upkeep.leftovers import delete_superseded, reclaim


@public
def status(lake: AnyLake) -> counting.Status:
    """Count what is ingested, computed and pending, with sizes."""
    with refreshing(lake) as lake:
        return counting.status(lake, lake.catalog())


@recorded()
@public
def verify(
    lake: AnyLake,
    *,
    repair: Annotated[
        bool, Option("Set damaged data aside, for the next ingest or compute to make again.")
    ] = False,
    progress: OnProgress = None,
) -> verifying.Verification:
    """Check every byte of the lake."""
    with refreshing(lake) as lake, local(None, progress) as runner:
        return verifying.verify(lake, repair, runner)


@recorded()
@public
def prune(
    lake: AnyLake,
    *,
    model: Models = None,
    family: Families = None,
    realization: Realizations = None,
    lengths: Lengths = None,
    remove: Annotated[
        bool, Option("Delete the keys and their table rows too, and inputs that have no key.")
    ] = False,
    confirm: Annotated[
        Callable[[pruning.Pruning], bool] | None,
        Option("A function that is given the plan, and returns true to carry it out.", has_flag=False),
    ] = None,
) -> pruning.Pruning | None:
    """Free the tensors of the keys that match, by default all. Return what went, or None if declined."""
    with writing(lake) as lake:
        lake.prepare_to_write()
        plan = pruning.plan_prune(
            lake.log.read_whole(), select_keys(model, family, realization, lengths), remove
        )
        if (plan.keys or plan.sources) and confirm and not confirm(plan):
            return None
        done = pruning.prune(lake, plan, TaskRunner())
        reclaim(lake)
        return done


@recorded(creates_lake=True)
@public
def merge(
    lake: AnyLake,
    other: Annotated[Lake | Location, Option("The lake to copy from.", has_flag=False)],
    *,
    model: Models = None,
    family: Families = None,
    realization: Realizations = None,
    lengths: Lengths = None,
    tensors: Annotated[bool, Option("Copy the tensors as well as the much smaller tables.")] = True,
    inputs_only: Annotated[
        bool, Option("Copy only the states and texts, to start a lake on the same inputs.")
    ] = False,
    progress: OnProgress = None,
) -> merging.Merged:
    """Copy the matching keys, by default all, that another lake has and this lake lacks."""
    other = open_lake(other)
    piece = merging.Piece(select_keys(model, family, realization, lengths), inputs_only, tensors)
    with writing(open_lake(lake, must_exist=False), progress) as lake:
        reclaim(lake)
        return other.retry_if_changed(
            functools.partial(merging.merge, lake, other, piece, TaskRunner(progress))
        )


@recorded()
@public
def compact(
    lake: AnyLake,
    *,
    now: Annotated[
        bool, Option("Delete replaced files at once, and not in a day. Open readers will fail.")
    ] = False,
    progress: OnProgress = None,
) -> compacting.Compacted:
    """Rewrite small files into larger ones."""
    with refreshing(lake) as lake:
        lake.prepare_to_write()
        reclaim(lake)
        compacted = compacting.compact(lake, compacting.files_to_rewrite, TaskRunner(progress), delete=now)
        if now:
            delete_superseded(lake)
        lake.upgrade()
        lake.log.checkpoint()
        return compacted
