"""This module keeps local paths, which can reveal a user's name, out of lakes and pages made for sharing."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath, PureWindowsPath

from attnlake.store.catalog.renaming import Renaming
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import (
    FOLDER_ELSEWHERE,
    Change,
    Model,
    Record,
)
from attnlake.store.keys import digest


def short_names(models: Mapping[str, Model]) -> dict[str, str]:
    """Return another name for each model whose name holds an absolute path: its shortest unique ending."""
    found = {}
    for name, model in models.items():
        parent = model.checkpoint.removesuffix(_path_parts(model.checkpoint)[-1])
        if _is_absolute(name) or (_is_absolute(parent) and len(parent) > 1 and parent in name):
            parts, others = _path_parts(name), [_path_parts(other) for other in models if other != name]
            counts = range(1, len(parts))
            count = next((k for k in counts if all(other[-k:] != parts[-k:] for other in others)), None)
            found[name] = "/".join(parts[-count:]) if count else f"{parts[-1]}-{digest(name)[:6]}"
    return found


def shown_checkpoint(checkpoint: str) -> str:
    """Return a checkpoint's name as it may be shared: an absolute path is cut to its last folder."""
    return FOLDER_ELSEWHERE + _path_parts(checkpoint)[-1] if _is_absolute(checkpoint) else checkpoint


def for_merging(
    theirs: Catalog, ours: Mapping[str, Model], is_for_sharing: bool
) -> tuple[Catalog, dict[str, str]]:
    """Return the other lake's catalog as it is to be merged, and the new name of each renamed model.

    If this lake has the same model under its path, or under the end of that path, this lake's name is used.
    """
    names = short_names(theirs.models) if is_for_sharing else {}
    for name, model in theirs.models.items():
        if alike := next((own for own in ours.values() if _is_same_folder(model, own)), None):
            names[name] = alike.name
    names = {name: new for name, new in names.items() if name not in ours}
    models = [
        model.model_copy(
            update={
                "name": names.get(name, name),
                "checkpoint": shown_checkpoint(model.checkpoint) if is_for_sharing else model.checkpoint,
            }
        )
        for name, model in theirs.models.items()
    ]
    if not names:
        return theirs.after([Change(put=tuple(models))]), names
    records: list[Record] = [*theirs.families.values(), *theirs.sources, *theirs.captures, *theirs.keys]
    records += [*theirs.tags, *(part for index in theirs.tables.values() for part in index)]
    renamed = map(Renaming(models=names).record, records)
    return Catalog().after([Change(put=(*models, *renamed, *theirs.history.values()))]), names


def _is_same_folder(one: Model, other: Model) -> bool:
    """Return whether both are the same model, one of them under the name that sharing shortened."""
    short, long = sorted((one, other), key=lambda model: len(model.name))
    is_ending = _path_parts(long.name)[-len(_path_parts(short.name)) :] == _path_parts(short.name)
    return short.checkpoint.startswith(FOLDER_ELSEWHERE) and is_ending and not one.differences(other)


def _is_absolute(path: str) -> bool:
    return PurePosixPath(path).is_absolute() or PureWindowsPath(path).is_absolute()


def _path_parts(path: str) -> list[str]:
    return [step for step in re.split(r"[/\\]", path) if step] or [path]
