"""Which checkpoint a name means, found without importing torch."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from attnlake.ingest.study import DEFAULT_MODEL, Options
from attnlake.store.catalog import Catalog
from attnlake.store.errors import AttnlakeError

LOADED = "loaded in Python"

_IDENTITY_FILES = (
    *("*.safetensors", "pytorch_model*.bin", "config.json", "adapter_config.json", "*.py"),
    *("tokenizer*", "vocab*", "merges.txt", "*.model", "special_tokens_map.json", "added_tokens.json"),
)


@dataclass(frozen=True)
class Checkpoint:
    location: str
    """A hub name, an absolute folder, or `LOADED`."""
    revision: str
    """A hub commit, or a fingerprint of the weights and the tokenizer."""
    trust_remote_code: bool = False
    model: Any = field(default=None, compare=False)
    tokenizer: Any = field(default=None, compare=False)

    @property
    def loading_options(self) -> dict[str, Any]:
        revision = {} if Path(self.location).is_absolute() else {"revision": self.revision}
        return {"trust_remote_code": self.trust_remote_code, **revision}


def resolve(options: Options, catalog: Catalog) -> tuple[str, Checkpoint]:
    """The model's name in the lake, and its checkpoint."""
    if not isinstance(options.model, str | Path | None):
        return _loaded(options)
    given = str(options.model or (options.label if options.label in catalog.models else DEFAULT_MODEL))
    name = (options.label or "{model}").replace("{model}", given)
    known = catalog.models.get(given)
    location = known.checkpoint if known and not _is_folder(given) else given
    if location == LOADED:
        raise AttnlakeError(
            f"{given!r} was ingested as a loaded model. Pass it and its tokenizer from Python."
        )
    if _is_folder(location):
        if options.revision:
            raise AttnlakeError(f"{location} is a folder, which has no revisions. Leave --revision out.")
        folder = Path(location).expanduser().resolve()
        return name, Checkpoint(str(folder), _fingerprint(folder), options.trust_remote_code)
    if location.startswith(("/", ".", "~")):
        raise AttnlakeError(f"There is no model folder {location}. Check the path.")
    bound = catalog.models.get(name, known)
    if bound and bound.checkpoint == location and options.revision in (None, bound.revision):
        revision = bound.revision
    else:
        revision = _hub_revision(location, options.revision)
    return name, Checkpoint(location, revision, options.trust_remote_code)


def _is_folder(location: str) -> bool:
    return Path(location).expanduser().is_dir()


def _loaded(options: Options) -> tuple[str, Checkpoint]:
    if not (options.label and options.tokenizer and hasattr(options.model, "state_dict")):
        raise AttnlakeError(
            "Give the model by name or folder, or give a loaded transformers model with tokenizer= and "
            "label=."
        )
    from attnlake.ingest.model.loading import fingerprint

    revision = fingerprint(options.model, options.tokenizer)
    return options.label, Checkpoint(LOADED, revision, model=options.model, tokenizer=options.tokenizer)


def _fingerprint(folder: Path) -> str:
    if not (folder / "config.json").is_file():
        raise AttnlakeError(f"{folder} has no config.json. Give a folder written by `save_pretrained`.")
    total = hashlib.sha256()
    for path in sorted(
        {path for pattern in _IDENTITY_FILES for path in folder.glob(pattern) if path.is_file()}
    ):
        with path.open("rb") as file:
            total.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return f"files:{total.hexdigest()[:32]}"


def _hub_revision(name: str, revision: str | None) -> str:
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_download, hf_hub_url

    with explaining_failures(name):
        reachable = True
        try:  # Once, since a download would spend half a minute retrying a network that is not there.
            get_hf_file_metadata(hf_hub_url(name, "config.json", revision=revision))
        except Exception as error:
            reachable = isinstance(error, errors.HfHubHTTPError)
        config = hf_hub_download(name, "config.json", revision=revision, local_files_only=not reachable)
        return Path(config).parent.name


@contextmanager
def explaining_failures(location: str) -> Iterator[None]:
    """Turn whatever the hub or transformers raises while fetching or loading into its cause and fix."""
    try:
        yield
    except AttnlakeError:
        raise
    except Exception as error:
        raise AttnlakeError(_explain(location, error)) from error


def _explain(location: str, error: BaseException) -> str:
    from huggingface_hub import errors

    chain = [error]
    while cause := chain[-1].__cause__:
        chain.append(cause)

    def caused_by(*kinds: type[BaseException]) -> bool:
        return any(isinstance(link, kinds) for link in chain)

    statuses = {link.response.status_code for link in chain if isinstance(link, errors.HfHubHTTPError)}
    if caused_by(errors.GatedRepoError):
        return (
            f"{location} is gated. Accept its terms at https://huggingface.co/{location} and run "
            "`hf auth login`, or choose an open model such as HuggingFaceTB/SmolLM3-3B-Base with --model."
        )
    if caused_by(errors.RevisionNotFoundError):
        return f"{location} has no such revision. Check --revision against its branches and tags."
    if caused_by(errors.RepositoryNotFoundError, errors.HFValidationError) or statuses & {401, 403, 404}:
        return (
            f"{location!r} is no folder, and the hub has no such model that you may read. "
            "Check the spelling; if it is private or gated, get access and run `hf auth login`."
        )
    broke_off = any(type(link).__module__.startswith("httpx") for link in chain)
    if broke_off or caused_by(errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled):
        return (
            f"{location} is not downloaded, and the hub cannot be reached. "
            "Check the network and HF_HUB_OFFLINE, or give --model a folder."
        )
    if "trust_remote_code" in str(error):
        return f"{location} runs code of its own. Read that code, then pass --trust-remote-code."
    reason = str(error).strip().partition("\n")[0][:300]
    return f"{location} cannot be loaded: {reason} Check that it is a whole transformers checkpoint."
