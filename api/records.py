"""The public calls that tell how results were made, and that change their names and tags."""

import functools
from collections.abc import Mapping, Sequence
from typing import Annotated

import polars as pl

from attnlake.api.arguments import AnyLake, File, OnProgress, public
from attnlake.api.lakes import open_lake, writing
from attnlake.api.querying import narrowed, sql
from attnlake.api.recording import recorded
from attnlake.compute.runners import TaskRunner
from attnlake.ingest.inputs.families import is_reserved
from attnlake.ingest.study.checkpoints import refuse_placeholders
from attnlake.ingest.study.filters import Families, Lengths, Models, Names, Realizations, Where, select_keys
from attnlake.ingest.study.option import Option, listed
from attnlake.ingest.study.options import parse_tags
from attnlake.queries.output import refuse_inputs, replacing
from attnlake.store.errors import AttnlakeError
from attnlake.store.upkeep.leftovers import reclaim
from attnlake.store.upkeep.rename import rename_family, rename_model
from attnlake.store.upkeep.tagging import Tagged, change_tags
from attnlake.store.wording import require_whole_characters


@public
def history(lake: AnyLake) -> pl.DataFrame:
    """Return the view `history`, which has a row for each command that changed the lake, oldest first."""
    return sql(lake, "from history order by time")


@public
def recipe(
    lake: AnyLake,
    output: Annotated[File | None, Option("A file to write the study to.", has_flag=False)] = None,
    *,
    model: Models = None,
    family: Families = None,
    realization: Realizations = None,
    lengths: Lengths = None,
    where: Where = None,
) -> str:
    """Return a study file that makes the matching keys again, with their edits and their variants."""
    from attnlake.ingest.recipes.study import write_recipe

    lake = open_lake(lake)
    selection = narrowed(lake, select_keys(model, family, realization, lengths), where)
    study = lake.retry_if_changed(lambda: write_recipe(lake, selection, sql(lake, "from effects")))
    if output is not None:
        refuse_inputs(lake.catalog(), output)
        with replacing(output) as draft:
            draft.write_text(study, "utf-8")
    return study


@recorded()
@public
def rename(
    lake: AnyLake,
    name: Annotated[str, Option("The new name.", has_flag=False)],
    *,
    model: Annotated[str | None, Option("The model to rename.", metavar="OLD")] = None,
    family: Annotated[str | None, Option("The family to rename.", metavar="OLD")] = None,
    progress: OnProgress = None,
) -> int:
    """Give a model or one of your own families a new name, and return how many keys were renamed."""
    require_whole_characters(name, "the new name")
    refuse_placeholders(name)
    if not name.strip() or (model is None) == (family is None):
        raise AttnlakeError("Give either --model OLD or --family OLD, and then the new name.")
    if reserved := [each for each in (family, name) if family is not None and is_reserved(str(each))]:
        raise AttnlakeError(
            f"{reserved[0]!r} is the name of a built-in family or suite, which says what its data are. Only "
            "your own families can be renamed, and only to names of your own."
        )
    change, old = (rename_model, model) if family is None else (rename_family, family)
    with writing(lake, progress) as lake:
        reclaim(lake)
        return lake.retry_if_changed(functools.partial(change, lake, str(old), name, TaskRunner(progress)))


@recorded()
@public
def tag(
    lake: AnyLake,
    tags: Annotated[
        str | Sequence[str] | Mapping[str, object], Option("The tags to add, as NAME=VALUE.", has_flag=False)
    ] = (),
    *,
    remove: Annotated[
        Names, Option("Remove the tag of this name.", metavar="NAME", repeats="as a list")
    ] = None,
    replace: Annotated[bool, Option("Overwrite a tag that has another value.")] = False,
    model: Models = None,
    family: Families = None,
    realization: Realizations = None,
) -> Tagged:
    """Add tags to the matching keys, by default all, or remove some. A tag holds at every length."""
    added, removed = parse_tags(tags, "The tag"), listed(remove or ())
    require_whole_characters(list(added.items()), "the tags")
    refuse_placeholders(*added.values())
    if not (added or removed) or added.keys() & set(removed):
        raise AttnlakeError("Give the tags to add, as NAME=VALUE, or the names of others to --remove.")
    with writing(lake) as lake:
        return change_tags(lake, select_keys(model, family, realization), added, removed, replace)
