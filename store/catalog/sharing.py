"""Keeping the paths of one machine, and with them its user's name, out of what is made for sharing."""

import re
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath, PureWindowsPath

from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import (
    FOLDER_ELSEWHERE,
    Capture,
    Change,
    Entry,
    Model,
    Part,
    Record,
    Tag,
)
from attnlake.store.keys import digest


def short_names(models: Mapping[str, Model]) -> dict[str, str]:
    """Return another name for each model whose name holds an absolute path: its shortest unique ending."""
    found = {}
    for name, model in models.items():
        parent = model.checkpoint.removesuffix(_steps(model.checkpoint)[-1])
        if _is_absolute(name) or (_is_absolute(parent) and len(parent) > 1 and parent in name):
            steps, others = _steps(name), [_steps(other) for other in models if other != name]
            counts = range(1, len(steps))
            count = next((k for k in counts if all(other[-k:] != steps[-k:] for other in others)), None)
            found[name] = "/".join(steps[-count:]) if count else f"{steps[-1]}-{digest(name)[:6]}"
    return found


def shown_checkpoint(checkpoint: str) -> str:
    return FOLDER_ELSEWHERE + _steps(checkpoint)[-1] if _is_absolute(checkpoint) else checkpoint


def without_paths(catalog: Catalog, known: Collection[str]) -> tuple[Catalog, dict[str, str]]:
    """Return the catalog as a colleague is to see it, and the new names. The `known` models keep theirs."""
    names = {name: short for name, short in short_names(catalog.models).items() if name not in known}
    models = [
        model.model_copy(
            update={"name": names.get(name, name), "checkpoint": shown_checkpoint(model.checkpoint)}
        )
        for name, model in catalog.models.items()
    ]
    if not names:
        return catalog.after([Change(put=tuple(models))]), names
    # A capture's id is a hash of its model's name, among other things, so it changes too.
    ids = {
        c.id: digest(c.id, names[c.first_key.model]) for c in catalog.captures if c.first_key.model in names
    }

    def renamed(record: Record) -> Record:
        change: dict[str, object] = {}
        match record:
            case Capture(first_key=key) if key.model in names:
                change = {"id": ids[record.id], "first_key": key._replace(model=names[key.model])}
            case Entry(key=key) if key.model in names:
                change = {"capture": ids[record.capture], "key": key._replace(model=names[key.model])}
            case Tag() if record.model in names:
                change = {"model": names[record.model]}
            case Part(slot=slot) if slot.model in names or slot.capture in ids:
                owner = {"model": names.get(slot.model or ""), "capture": ids.get(slot.capture or "")}
                change = {"slot": slot.model_copy(update=owner)}
        return record.model_copy(update=change)

    records: list[Record] = [
        *catalog.families.values(),
        *catalog.sources,
        *catalog.captures,
        *catalog.keys,
        *catalog.tags,
    ]
    records += [part for shelf in catalog.tables.values() for part in shelf]
    return Catalog().after([Change(put=(*models, *map(renamed, records)))]), names


def _is_absolute(path: str) -> bool:
    return PurePosixPath(path).is_absolute() or PureWindowsPath(path).is_absolute()


def _steps(path: str) -> list[str]:
    return [step for step in re.split(r"[/\\]", path) if step] or [path]
