"""Putting a public call into the lake's history, with nothing that tells of this machine or its user."""

import functools
import inspect
import json
import os
import re
import secrets
import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from io import IOBase
from numbers import Number
from pathlib import Path
from typing import Any, cast

from attnlake.api.arguments import Call, option_of
from attnlake.api.flags import flag_of
from attnlake.api.lakes import open_lake, refreshing
from attnlake.ingest.edits.options import EditOptions
from attnlake.ingest.files import identify
from attnlake.ingest.study.option import Option, Options, listed
from attnlake.ingest.study.options import are_paths
from attnlake.ingest.study.study_file import BUILT_IN, Study, with_shared_keys_on_top
from attnlake.store.definitions.records import Change, Command
from attnlake.store.errors import AttnlakeError, DamageError
from attnlake.store.lake import Lake
from attnlake.store.versions import library_versions

_UNRECORDED = ("lake", "progress", "confirm", "tokenizer")
_GIVEN_BY_PLACE = ("study", "file", "other", "name", "tags")
_FILES = ("study", "file", "output", "other")
"""The arguments that name files or lakes, besides the options that say so themselves."""
_FOLDERS = re.compile(
    r"""
    (?: \b\w+:/ | \b[A-Za-z]: | ~\w* | (?<![\w./\\}]) )  # An address, a drive, a home folder or the root,
    (?: [/\\]+ (?!\s) (?: [^/\\'"] | \b'+\b )+ )+ [/\\]  # and the folders that lead
    (?= [^/\\'"] )                                      # to the last name.
    """,
    re.VERBOSE,
)
"""The part of a path that is cut from a longer text, such as a condition or a tag."""


def recorded(*, creates_lake: bool = False) -> Callable[[Call], Call]:
    """Give a public call a row in the history, if it changes the lake. Calls within it share the row."""

    def decorate(call: Call) -> Call:
        signature = inspect.signature(call)

        @functools.wraps(call)
        def with_row(lake: Any, *args: Any, **kwargs: Any) -> Any:
            lake = open_lake(lake, must_exist=not creates_lake)
            if lake.command:
                return call(lake, *args, **kwargs)
            given = dict(zip(list(signature.parameters)[1:], args, strict=False)) | kwargs
            started, finished = time.monotonic(), False
            with lake.under_command(_command(call.__name__, signature, given)) as recording:
                try:
                    result, finished = call(recording, *args, **kwargs), True
                finally:
                    _close_row(recording, finished, time.monotonic() - started)
            return result

        return cast(Call, with_row)

    return decorate


def record_study(
    lake: Lake, path: str | Path | None, study: Study, edits: Sequence[EditOptions], job: Options
) -> None:
    """Replace the running command's options by those of its study's steps, in a study file's form."""
    options = with_shared_keys_on_top([_resolved(step) for step in study.steps]) | _resolved(
        study.extra_tables
    )
    more = {
        "study": path and Path(path).name,
        "intervene": [_resolved(each) for each in edits],
        "labels": [file.name for file in study.label_files],
        "detect": [
            {name: _plain(name, value) for name, value in table.items()} for table in study.detect_tables
        ],
        **{name: _plain(name, getattr(job, name)) for name in ("scheduler", "shard")},
    }
    lake.amend_command(options=_json(options | {name: value for name, value in more.items() if value}))
    if path and path not in BUILT_IN:
        lake.add_files([identify(Path(path))])


def _command(name: str, signature: inspect.Signature, given: dict[str, Any]) -> Command:
    options, words = {}, ["attnlake", name]
    for argument, parameter in signature.parameters.items():
        value = given.get(argument, parameter.default)
        is_absent = value is None or value is parameter.empty or isinstance(value, IOBase)
        if argument not in _UNRECORDED and not is_absent:
            option = option_of(parameter)
            options[argument] = _plain(argument, value, option)
            if argument in given and (
                not option.has_flag or options[argument] != _plain(argument, parameter.default)
            ):
                words += _words(argument, options[argument], option)
    return Command(
        id=secrets.token_hex(5),
        time=datetime.now(UTC).replace(tzinfo=None).isoformat(),
        name=name,
        line=shlex.join(words).encode(errors="replace").decode(),
        options=_json(options),
        device=str(options.get("device", "cpu")),
        versions=library_versions(),
    )


def _close_row(lake: Lake, finished: bool, seconds: float) -> None:
    """Say how the command ended, if it has a row. On a full disk, the row stays unfinished."""
    try:
        if not lake.is_in_history:
            return
    except (OSError, AttnlakeError):  # The command itself has reported that the lake cannot be read.
        return
    lake.amend_command(finished=finished, seconds=round(seconds, 3))
    row, lake.command = cast(Command, lake.command), None
    with refreshing(lake), suppress(OSError, DamageError):
        lake.commit(lambda _: Change(put=(row,)))


def _json(options: dict[str, Any]) -> str:
    """Return the options as JSON that DuckDB reads, even if a file's name is not Unicode."""
    return json.dumps(options, ensure_ascii=False).encode(errors="replace").decode()


def _resolved(options: Options) -> dict[str, Any]:
    """Return the options that were given, and the defaults of those others that have an effect."""
    found = {}
    for name, value in options:
        option = options.option(name)
        has_effect = not option.needs or not options.model_fields_set.isdisjoint(option.needs)
        if name not in _UNRECORDED and value is not None and has_effect:
            found[name] = _plain(name, value, option)
    return found


def _plain(name: str, value: Any, option: Option | None = None) -> Any:
    """Return an argument as JSON can hold it. Data are described and not kept, since a commit is for good."""
    if name == "scheduler" and value:
        return "<a cluster>"
    is_file = name in _FILES or bool(option and option.is_path)
    if isinstance(value, str) and option and option.is_exact_text:
        return value
    if isinstance(value, str | os.PathLike) and name != "prompt" and (is_file or Path(value).is_absolute()):
        return Path(value).name
    if name == "prompt" or (is_file and name != "output" and not are_paths(value)):
        return "<text>" if name == "prompt" else f"<{type(value).__name__}>"
    match value:
        case None | bool() | int() | float():
            return value
        case str() | os.PathLike():
            return _FOLDERS.sub("", os.fspath(value))
        case Mapping():
            return {str(key): _plain("", each) for key, each in value.items()}
        case list() | tuple() | range() | set():
            return [_plain(name, each, option) for each in value]
        case Number():
            return str(value)
    return f"<{getattr(value, '__name__', type(value).__name__).strip('<>')}>"


def _words(name: str, value: Any, option: Option) -> Iterator[str]:
    """Yield an argument as it would be typed."""
    flag = flag_of(name)
    if isinstance(value, bool):
        yield flag if value else flag.replace("--", "--no-")
        return
    items = [f"{key}={each}" for key, each in value.items()] if isinstance(value, dict) else listed(value)
    if name in _GIVEN_BY_PLACE and not option.has_flag:
        yield from map(str, items)
        return
    for item in items if option.repeats == "as a list" else [",".join(map(str, items))]:
        yield from (flag, str(item))
