"""Telling users which views have rows, and how to fill those that have none."""

import textwrap
from collections import defaultdict

from attnlake.queries import reference, schema
from attnlake.queries.schema import View
from attnlake.queries.snapshot import Snapshot
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import counted, suggest

_WIDTH = 118


def overview(snapshot: Snapshot) -> str:
    """Return a line for each view that has rows, by topic."""
    every = _views(snapshot)
    topics: dict[str, list[View]] = defaultdict(list)
    for view in sorted(every.values(), key=lambda view: view.topic != every["results"].topic):
        if not is_empty(snapshot, view):
            topics[view.topic].append(view)
    rows = [
        ("" if place else topic, f"{view.name}(…)" if view.parameters else view.name, view.question)
        for topic, views in topics.items()
        for place, view in enumerate(views)
    ]
    widths = [max((len(row[column]) for row in rows), default=0) for column in (0, 1)]
    room = _WIDTH - sum(widths) - 4
    lines = [
        f"{topic:{widths[0]}}  {name:{widths[1]}}  {textwrap.shorten(text, room, placeholder=' …')}"
        for topic, name, text in rows
    ]
    empty = counted(len(every) - sum(map(len, topics.values())), "other view is", "other views are")
    hint = f"{empty} empty. --describe VIEW gives one's columns and how to fill it, and --all gives all."
    return "\n".join([*lines, "", hint]).lstrip("\n")


def description(snapshot: Snapshot, name: str) -> str:
    """Return one view's part of the reference, and the command that would fill the view if it is empty."""
    every = _views(snapshot)
    if (view := every.get(name.lower().partition("(")[0])) is None:
        raise AttnlakeError(f"There is no view {name!r}. {suggest(name, every)}")
    return "\n".join(
        [reference.markdown(snapshot.complete(), view.name), *advice(snapshot, f"from {view.name}")]
    ).strip()


def advice(snapshot: Snapshot, query: str) -> list[str]:
    """Return a sentence for each empty view that a query reads, with the command that would fill it."""
    words = schema.RELATION.findall(query.lower())
    return [
        f"The view `{view.name}` is empty. This would fill it: {view.command}"
        for view in schema.views()
        if view.name in words and view.command and is_empty(snapshot, view)
    ]


def is_empty(snapshot: Snapshot, view: View) -> bool:
    """Return whether a view has no rows. A macro is taken to have some if its command's first view has."""
    if view.parameters:
        alike = (each for each in schema.views() if (each.topic, each.command) == (view.topic, view.command))
        view = next(each for each in alike if not each.parameters)
    return not snapshot.has_rows(view.name)


def _views(snapshot: Snapshot) -> dict[str, View]:
    own = {name: View(name, reference.USER_TABLE_COMMENT, {}) for name in snapshot.user_tables}
    built_in = {view.name: view for view in schema.views()}
    return built_in | {name.lower(): view for name, view in own.items() if name not in built_in}
