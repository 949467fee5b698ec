"""Writing a file that the user named, without ever leaving half a file or overwriting an input or a lake."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from attnlake.store.catalog.state import Catalog
from attnlake.store.errors import AttnlakeError
from attnlake.store.files import paths
from attnlake.store.files.local import LocalStorage


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces the file after a clean exit."""
    target = Path(path).expanduser()
    _refuse_files_of_lakes(target)
    if target.is_dir():
        raise AttnlakeError(f"{target} is a folder. Give --output the name of a file.")
    if target.exists() and not target.is_file():  # A pipe or a device, which must not be replaced.
        yield target
        return
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{secrets.token_hex(6)}{target.suffix}")
    try:
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def refuse_inputs(catalog: Catalog, *outputs: object) -> None:
    """Refuse to overwrite a file that the lake may have ingested. The lake knows only the files' names."""
    origin = pl.concat_str(pl.lit("/"), "origin", pl.lit(","))
    for target in (Path(each).expanduser() for each in outputs if isinstance(each, str | os.PathLike)):
        if not target.is_file():
            continue
        real = target.resolve()
        names = [f"/{target.name},", f"/{real.name},"]
        has_name = origin.str.contains_any(names, ascii_case_insensitive=True)
        # Where several short documents were joined, the origin names only the first.
        above = {parent.name for parent in real.parents}
        of_folders = [name for name, family in catalog.families.items() if family.folder in above]
        is_alike = pl.col("family").is_in(of_folders) & origin.str.contains(real.suffix, literal=True)
        if catalog.sources.frame.filter(has_name | is_alike).height:
            raise AttnlakeError(
                f"The lake has ingested a file named {real.name!r}, or such files from its folder, and "
                f"this would overwrite {target}. Give --output another name, or delete that file first if "
                "it is not the input."
            )


def _refuse_files_of_lakes(target: Path) -> None:
    """Refuse any lake's own files, and any link inside a lake, which its sender may have put there."""
    for place in (target.absolute(), target.resolve()):
        for folder in (parent for parent in place.parents if (parent / paths.MARKER).is_file()):
            inner = Path(os.path.normpath(place.relative_to(folder)))
            top = inner.as_posix().partition("/")[0].lower()
            if top in paths.OWN_NAMES or top.startswith(paths.DATABASE):
                raise AttnlakeError(f"{target} belongs to the lake at {folder}. Give --output another name.")
            if ".." not in inner.parts:
                LocalStorage(folder).inside(inner.as_posix())
