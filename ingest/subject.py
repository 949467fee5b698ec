"""The model under study: its name, settings and tokenizer. Torch is imported only if something needs it."""

from concurrent.futures import Executor
from functools import cached_property
from typing import TYPE_CHECKING

from attnlake.ingest.inputs.families import shuffle
from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.model.checkpoint import resolve
from attnlake.ingest.prompts import Encoder, Prompt
from attnlake.ingest.study import Options
from attnlake.ingest.tasks import Runtime
from attnlake.store.catalog import Catalog
from attnlake.store.errors import AttnlakeError
from attnlake.store.records import Model

if TYPE_CHECKING:
    from attnlake.ingest.model.architecture import Architecture


class Subject:
    def __init__(self, options: Options, catalog: Catalog, executor: Executor | None) -> None:
        self._options, self._executor = options, executor
        self.name, self.checkpoint = resolve(options, catalog)
        self._prompts: dict[str, Prompt] = {}
        if self.checkpoint.model is not None and (executor or options.device):
            raise AttnlakeError(
                "A loaded model runs in this process, where it is. Leave out device and scheduler."
            )
        self.model = self._settle(catalog.models.get(self.name))
        catalog.check_names([self.model])

    @cached_property
    def architecture(self) -> "Architecture":
        from attnlake.ingest.model.architecture import describe
        from attnlake.ingest.model.loading import load_config

        return describe(load_config(self.checkpoint), self.name)

    @cached_property
    def encoder(self) -> Encoder:
        from attnlake.ingest.model.loading import load_tokenizer

        return Encoder(load_tokenizer(self.checkpoint), self.model.bos)

    @cached_property
    def device(self) -> str:
        from attnlake.ingest.model.loading import choose_device

        if self._executor:  # The workers' hardware counts, not this machine's.
            return self._executor.submit(choose_device, self._options.device).result()
        return choose_device(self._options.device)

    @property
    def runtime(self) -> Runtime:
        return Runtime(self.model, self.checkpoint, self.device)

    def prompt(self, sample: Sample, n: int) -> Prompt:
        """A prompt whose first n nodes are the key's. It may be longer, or too short."""
        if sample.family.kind == "shuffled":
            sample = shuffle(sample, min((n + 1) // 2, len(sample.data)))
        if sample.content not in self._prompts:
            prompt = self._prompts[sample.content] = self.encoder.encode(sample.data)
            if max(prompt.ids, default=0) >= self.architecture.vocabulary:
                raise AttnlakeError(f"The tokenizer has tokens that {self.name} lacks. Use the model's own.")
        return self._prompts[sample.content]

    def _settle(self, bound: Model | None) -> Model:
        options = self._options
        given = options.model_dump(include={"dtype", "bos", "pool", "precision", "layers"}, exclude_none=True)
        if self.checkpoint.model is not None:
            own = str(self.checkpoint.model.dtype).removeprefix("torch.")
            if given.setdefault("dtype", own) != own or own not in ("float32", "float16", "bfloat16"):
                raise AttnlakeError(f"A loaded model runs as it is, in {own}. Convert it first, with `.to`.")
        if bound:
            return Model.model_validate(bound.model_dump() | given | {"revision": self.checkpoint.revision})
        stored = self.architecture.dtype  # Also refuses an unfit model before anything else is said of it.
        dtype = given.get("dtype") or ("float32" if self.device == "cpu" else options.gpu_dtype or stored)
        defaults = {
            "dtype": dtype,
            "bos": "always",
            "pool": "last",
            "precision": "single" if dtype == "float32" else "half",
            "layers": None,
        }
        identity = {
            "name": self.name,
            "checkpoint": self.checkpoint.location,
            "revision": self.checkpoint.revision,
        }
        return Model.model_validate(identity | defaults | given)
