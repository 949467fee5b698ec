"""Finding the checkpoint that a model's name or folder means, without importing torch."""

import hashlib
import json
import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from attnlake.ingest.model.failures import explaining_failures
from attnlake.ingest.study.checkpoints import OF_FILES, is_exact, is_loaded_model
from attnlake.ingest.study.options import DEFAULT_MODEL, LoadingOptions
from attnlake.store.catalog.sharing import shown_checkpoint
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import FOLDER_ELSEWHERE
from attnlake.store.errors import AttnlakeError

LOADED = "loaded in Python"
ADAPTER_CONFIG = "adapter_config.json"

_IDENTITY_FILES = (
    "*.safetensors",
    "pytorch_model*.bin",
    "adapter_model.bin",
    "config.json",
    ADAPTER_CONFIG,
    "*.py",
    "tokenizer*",
    "vocab*",
    "merges.txt",
    "*.model",
    "special_tokens_map.json",
    "added_tokens.json",
)
_ON = " on "
"""The text that joins an adapter's revision to its base model's, in an identity."""


_COMMITS = re.compile(rf"[\w:]+({_ON}[\w:]+)?")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class Checkpoint:
    """The place and the version of a model's files, or a model that the user loaded in Python."""

    location: str
    """A hub name, an absolute folder, or `LOADED`."""
    revision: str
    """A hub commit, or a fingerprint of the weights and the tokenizer."""
    trust_remote_code: bool = False
    base: "Checkpoint | None" = None
    """The base model, if this checkpoint is a PEFT adapter."""
    model: Any = field(default=None, compare=False)
    tokenizer: Any = field(default=None, compare=False)

    @property
    def identity(self) -> str:
        """Return the revision that a name in the lake is bound to, with the base model's if there is one."""
        return self.revision + _ON + self.base.revision if self.base else self.revision

    @property
    def loaded_from(self) -> str | None:
        """Return the checkpoint that a loaded model says it came from, without the path to a folder."""
        name = None if self.model is None else self.model.config.name_or_path
        return shown_checkpoint(str(Path(name).resolve()) if _is_folder(name) else name) if name else None

    @property
    def is_folder(self) -> bool:
        return Path(self.location).is_absolute()

    @property
    def hub_options(self) -> dict[str, Any]:
        return {} if self.is_folder else {"revision": self.revision}

    @property
    def loading_options(self) -> dict[str, Any]:
        return {"trust_remote_code": self.trust_remote_code, **self.hub_options}

    def file(self, name: str) -> Path | None:
        """Return the path of one of the checkpoint's files, downloaded if need be, or None if it has none."""
        if self.is_folder:
            return path if (path := Path(self.location, name)).is_file() else None
        with explaining_failures(self.location):
            return _hub_file(self.location, name, self.revision)


def resolve(options: LoadingOptions, catalog: Catalog) -> tuple[str, Checkpoint]:
    """Return the model's name in the lake, and its checkpoint."""
    if not isinstance(options.model, str | Path | None):
        return _loaded(options)
    given = str(options.model or (options.label if options.label in catalog.models else DEFAULT_MODEL))
    name = (options.label or "{model}").replace("{model}", given)
    known = catalog.models.get(given)
    location = known.checkpoint if known and not _is_folder(given) else given
    if location == LOADED or is_loaded_model(options.revision):
        raise AttnlakeError(
            f"{given!r} was ingested as a loaded model. Pass it and its tokenizer from Python."
        )
    _check_who_chose(given, location, options)
    bound = catalog.models.get(name, known)
    # Anyone can add a commit to a repository, as a pull request. So a lake never picks the code that runs.
    is_pinned = bound and bound.checkpoint == location and not options.trust_remote_code
    identity = bound.revision if bound and is_pinned and _COMMITS.fullmatch(bound.revision) else ""
    commit, _, base_commit = identity.partition(_ON)
    revision, _, base_revision = (options.revision or "").partition(_ON)
    if revision not in ("", commit):
        commit = base_commit = ""
    checkpoint = _locate(location, revision or None, commit, options.trust_remote_code)
    known_to_be_whole = checkpoint.revision == identity
    if not known_to_be_whole and checkpoint.file("config.json") is None:
        checkpoint = replace(checkpoint, base=_base(checkpoint, base_revision or base_commit))
    if revision.startswith(OF_FILES) or base_revision:
        _check_pinned(checkpoint, str(options.revision))
    return name, checkpoint


def _check_pinned(checkpoint: Checkpoint, identity: str) -> None:
    if checkpoint.identity != identity:
        raise AttnlakeError(
            f"The model ({checkpoint.location}) has the revision {checkpoint.identity!r}, and not "
            f"{identity!r}, so its weights or its tokenizer differ. "
            "Give the right model, or leave the revision out."
        )


def _check_who_chose(given: str, location: str, options: LoadingOptions) -> None:
    """Refuse to let a lake, which may come from anyone, choose code to run or redefine a hub name."""
    if location.startswith(FOLDER_ELSEWHERE):
        raise AttnlakeError(
            f"{given!r} was loaded from {location!r} on another machine. Give your copy of it with "
            f"--model FOLDER --label {shlex.quote(given)}."
        )
    naming_it = f"--model {shlex.quote(location)} --label {shlex.quote(given)}"
    is_by_label = options.model is None and given == options.label
    if options.trust_remote_code and (location != given or is_by_label):
        raise AttnlakeError(
            f"The lake says that {given!r} is the checkpoint {location!r}, and --trust-remote-code is only "
            f"for a checkpoint that you name yourself. If you trust that one, pass {naming_it}."
        )
    is_own_folder = Path(location).is_absolute() and Path(location).resolve().as_posix().endswith(f"/{given}")
    if _HUB_NAME.fullmatch(given) and given not in (location, options.label) and not is_own_folder:
        raise AttnlakeError(
            f"In this lake {given!r} does not mean the hub's model, but the checkpoint {location!r}. To use "
            f"that checkpoint, pass {naming_it}. To use the hub's model, ingest it into another lake."
        )


def _locate(location: str, revision: str | None, commit: str, trusted: bool) -> Checkpoint:
    """Find a folder or a hub model. If the lake gives the `commit` of a hub name, the hub is not asked."""
    if _is_folder(location):
        if revision and not revision.startswith(OF_FILES):
            raise AttnlakeError(f"{location} is a folder, which has no revisions. Leave --revision out.")
        folder = Path(location).expanduser().resolve()
        return Checkpoint(str(folder), _fingerprint(folder), trusted)
    if location.startswith(("/", ".", "~")):
        raise AttnlakeError(f"There is no model folder {location}. Check the path.")
    return Checkpoint(location, commit or _hub_revision(location, revision), trusted)


def _base(adapter: Checkpoint, commit: str) -> Checkpoint:
    with explaining_failures(adapter.location):
        file = adapter.file(ADAPTER_CONFIG)
        config = json.loads(file.read_bytes()) if file else {}
    where = f"`base_model_name_or_path` in its {ADAPTER_CONFIG}"
    if not (location := config.get("base_model_name_or_path")):
        raise AttnlakeError(f"The adapter {adapter.location} names no base model. Set {where}.")
    try:
        return _locate(location, config.get("revision"), commit, adapter.trust_remote_code)
    except AttnlakeError as error:
        raise AttnlakeError(
            f"The base model of the adapter {adapter.location}, which is {where}, cannot be found. {error}"
        ) from error


def _is_folder(location: str) -> bool:
    return Path(location).expanduser().is_dir()


def _loaded(options: LoadingOptions) -> tuple[str, Checkpoint]:
    if not (options.label and options.tokenizer and hasattr(options.model, "state_dict")):
        raise AttnlakeError(
            "Give the model by name or folder, or give a loaded transformers model with tokenizer= and "
            "label=."
        )
    from attnlake.ingest.model.identity import fingerprint

    revision = fingerprint(options.model, options.tokenizer)
    checkpoint = Checkpoint(LOADED, revision, model=options.model, tokenizer=options.tokenizer)
    if is_exact(options.revision):
        _check_pinned(checkpoint, str(options.revision))
    return options.label, checkpoint


def _fingerprint(folder: Path) -> str:
    if not any((folder / name).is_file() for name in ("config.json", ADAPTER_CONFIG)):
        raise AttnlakeError(f"{folder} has no config.json. Give a folder written by `save_pretrained`.")
    total = hashlib.sha256()
    for path in sorted(
        {path for pattern in _IDENTITY_FILES for path in folder.glob(pattern) if path.is_file()}
    ):
        with path.open("rb") as file:
            total.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return f"{OF_FILES}{total.hexdigest()[:32]}"


def _hub_revision(name: str, revision: str | None) -> str:
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_download, hf_hub_url

    with explaining_failures(name):
        reachable = True
        try:  # Once, since a download would spend half a minute retrying a network that is not there.
            get_hf_file_metadata(hf_hub_url(name, "config.json", revision=revision))
        except Exception as error:
            reachable = isinstance(error, errors.HfHubHTTPError)
        try:
            file = hf_hub_download(name, "config.json", revision=revision, local_files_only=not reachable)
        except errors.EntryNotFoundError:
            file = hf_hub_download(name, ADAPTER_CONFIG, revision=revision, local_files_only=not reachable)
        return Path(file).parent.name


def _hub_file(name: str, file: str, commit: str) -> Path | None:
    from huggingface_hub import _CACHED_NO_EXIST, errors, hf_hub_download, try_to_load_from_cache

    if try_to_load_from_cache(name, file, revision=commit) is _CACHED_NO_EXIST:
        return None
    try:
        return Path(hf_hub_download(name, file, revision=commit))
    except errors.RemoteEntryNotFoundError:
        return None
