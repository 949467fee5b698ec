"""The model that a job has chosen: its record in the lake, its tokenizer and its device, without its weights.

Whatever needs torch is found on first use, so that a job with nothing left to do does not import it.
"""

import logging
import re
from collections.abc import Mapping
from datetime import date, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import polars as pl

from attnlake.ingest.inputs import families
from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.model.checkpoint import resolve
from attnlake.ingest.model.loader import ModelLoader
from attnlake.ingest.study.options import ModelOptions
from attnlake.ingest.tokens import chat
from attnlake.ingest.tokens import lead as leads
from attnlake.ingest.tokens.encoder import Encoder
from attnlake.ingest.tokens.lead import Lead
from attnlake.ingest.tokens.prompt import Prompt
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Behaviour, Model
from attnlake.store.definitions.settings import Dtype
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import digest
from attnlake.store.runner import Runner

if TYPE_CHECKING:
    from attnlake.ingest.model.architecture import Architecture
    from attnlake.ingest.model.default_dtype import Fallback
    from attnlake.ingest.model.loading import WeightsSize

_BOUND_OPTIONS = ("dtype", "pool", "precision", "layers")

log = logging.getLogger("attnlake")


class ChosenModel:
    """A model as a plan knows it.

    Three things are assumed until `checks/trial.py` has run the model: that the first choice of lead works,
    that prefixes can share a pass, and that a model which cannot run in float32 is right in 16 bits.
    """

    def __init__(self, options: ModelOptions, catalog: Catalog, runner: Runner) -> None:
        self._options, self._runner = options, runner
        self._prompts: dict[str, Prompt] = {}
        self.name, self.checkpoint = resolve(options, catalog)
        self.unchecked_fallback: Fallback | None = None
        # The code of a user's object can change while its weights do not, and so can remote code.
        self.keeps_trials = not (self.is_users_object or self.checkpoint.trust_remote_code)
        if self.is_users_object and (runner.is_remote or options.device):
            raise AttnlakeError(
                "A loaded model runs in this process, where it is. Leave out device and scheduler."
            )
        self.record = self._make_record(catalog.models.get(self.name))
        if lead := self._lead_asked_for():
            self.update_record(lead=lead.tokens, lead_text=lead.text)
        catalog.check_names([self.record])

    @property
    def is_users_object(self) -> bool:
        """Return whether the user loaded the model in Python, and passed it in."""
        return self.checkpoint.model is not None

    @property
    def has_head(self) -> bool:
        """Return whether the model gives logits, which a loaded `AutoModel` does not."""
        return not self.is_users_object or self.checkpoint.model.get_output_embeddings() is not None

    def require_head(self, purpose: str, option: str) -> None:
        if not self.has_head:
            raise AttnlakeError(
                f"{self.name} has no language-model head to {purpose}. Load it with AutoModelForCausalLM, "
                f"or leave {option} out."
            )

    @property
    def loader(self) -> ModelLoader:
        return ModelLoader(self.record, self.checkpoint, self.device, self.keeps_trials)

    @cached_property
    def architecture(self) -> "Architecture":
        from attnlake.ingest.model import architecture, loading

        return architecture.describe(loading.load_config(self.checkpoint), self.name)

    @cached_property
    def weights(self) -> "WeightsSize":
        from attnlake.ingest.model.loading import measure_weights

        return measure_weights(self.checkpoint)

    @cached_property
    def tokenizer(self) -> Any:
        from attnlake.ingest.model.loading import load_tokenizer

        return load_tokenizer(self.checkpoint)

    @cached_property
    def device(self) -> str:
        from attnlake.ingest.model.devices import choose_device

        if self.is_users_object:
            return str(self.checkpoint.model.device)
        device = self._runner.call(choose_device, self._options.device)  # The workers' hardware counts.
        if device.note:
            log.warning(device.note)
        return device.name

    @cached_property
    def shared_positions(self) -> int:
        """Return the most tokens for which one pass also serves a prompt's prefixes."""
        return self.architecture.shared_positions

    @cached_property
    def lead(self) -> Lead:
        if self.record.lead is None:
            return self._first_choice
        lead = Lead.of(self.tokenizer, self.record.lead)
        if self.record.lead_text is None:  # A lake of format 1 has only the lead's tokens.
            self.update_record(lead_text=lead.text)
            if self.record.bos == "always" and lead != self._first_choice:
                log.warning(
                    "%s keeps the lead of its captures, %r. Under a new --label it would get %r.",
                    self.name,
                    lead.text,
                    self._first_choice.text,
                )
        return lead

    @property
    def lead_is_chosen_by_user(self) -> bool:
        """Return whether the user named the lead, in this ingest or in the one that bound the name."""
        is_named_now = self._options.lead is not None or self._options.bos not in (None, "auto")
        return is_named_now or self.record.bos != "auto"

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.tokenizer, self.lead.tokens, self.record.chat_date)

    def prompt(self, sample: Sample, n: int) -> Prompt:
        """Return a prompt whose first n nodes are the key's. The prompt may be longer, or too short."""
        if sample.family.kind.is_shuffled:
            sample = families.shuffle(sample, min((n + 1) // 2, len(sample.data)))
        data, known = sample.data, self._prompts.get(sample.content)
        if isinstance(data, np.ndarray):
            data = data[: n // 2 + 2]  # No token spans two nodes, so later states would change nothing.
            if known and known.n < 2 * data.size:
                known = None
        self._prompts[sample.content] = known or self._within_vocabulary(self.encoder.encode(data))
        return self._prompts[sample.content]

    def trial_prompt(self, lead: Lead) -> Prompt:
        return self._within_vocabulary(leads.trial_prompt(self.tokenizer, lead, self.architecture.positions))

    def update_record(self, **fields: object) -> None:
        self.record = self.record.model_copy(update=fields)

    def bind_lead(self, lead: Lead, hub_share: float) -> None:
        """Make a lead that has been tried the model's own."""
        self.update_record(lead=lead.tokens, lead_text=lead.text, lead_hub_share=hub_share)
        if lead != self.lead:
            self.lead, self._prompts = lead, {}
            self.encoder = Encoder(self.tokenizer, lead.tokens, self.record.chat_date)

    def bind_chat_template(self, catalog: Catalog, chat_options: Mapping[str, object]) -> None:
        """Bind the model's name to its chat template, and refuse an option that the template never reads."""
        if template := self.tokenizer.chat_template:
            for name, value in chat_options.items():
                if value is not None and not re.search(rf"\b{re.escape(name)}\b", str(template)):
                    raise AttnlakeError(
                        f"The chat template of {self.name} has no option {name!r}. Leave it out."
                    )
            if chat.asks_for_date(template) and self.record.chat_date is None:
                self.update_record(chat_date=self._first_chat_date(catalog))
            self.update_record(chat_template=digest(template))

    def _first_chat_date(self, catalog: Catalog) -> date:
        """Choose the template's date. A name in a lake of format 2 keeps the day of its first prompt."""
        prompts = [name for name, family in catalog.families.items() if family.kind.is_whole]
        captures = catalog.captures.frame.filter(pl.col("family").is_in(prompts), model=self.name)
        if self.record.chat_template is None or captures.is_empty():
            return chat.USUAL_DATE
        return datetime.fromisoformat(min(captures["time"])).date()

    @cached_property
    def _first_choice(self) -> Lead:
        return leads.first_choice(self.tokenizer, self.architecture.bos_token)

    def _lead_asked_for(self) -> Lead | None:
        """Return the lead that the options name, or None if they leave it to the lake or to the trial."""
        bos, text = self._options.bos, self._options.lead
        if text is not None:
            return leads.from_text(self.tokenizer, text)
        if bos in (None, "auto") or (bos == self.record.bos and self.record.lead is not None):
            return None
        if bos == "tokenizer":
            return leads.added_by(self.tokenizer)
        return self._first_choice if bos == "always" else leads.NO_LEAD

    def _within_vocabulary(self, prompt: Prompt) -> Prompt:
        if max(prompt.ids, default=0) >= self.architecture.vocabulary:
            raise AttnlakeError(f"The tokenizer has tokens that {self.name} lacks. Use the model's own.")
        return prompt

    def _make_record(self, stored: Model | None) -> Model:
        """Lay the options over the lake's record of this name, or over the defaults if the name is new."""
        options = self._options
        given = {name: value for name, value in options if name in _BOUND_OPTIONS and value is not None}
        if self.is_users_object:
            own = str(self.checkpoint.model.dtype).removeprefix("torch.")
            if given.setdefault("dtype", own) != own or own not in get_args(Dtype):
                raise AttnlakeError(f"A loaded model runs as it is, in {own}. Convert it first, with `.to`.")
        given |= {"revision": self.checkpoint.identity, "behaviour": self._behaviour()}
        if stored:
            return Model.model_validate(stored.model_dump() | given)
        architecture = self.architecture  # This refuses an unfit model before anything else is said of it.
        dtype = given.get("dtype") or self._default_dtype(architecture)
        defaults = {
            "name": self.name,
            "checkpoint": self.checkpoint.location,
            "loaded_from": self.checkpoint.loaded_from,
            "dtype": dtype,
            "bos": options.bos or ("auto" if options.lead is None else "custom"),
            "pool": "last",
            "precision": "single" if dtype == "float32" else "half",
            "layers": None,
        }
        return Model.model_validate(defaults | given)

    def _default_dtype(self, architecture: "Architecture") -> Dtype:
        from attnlake.ingest.model import default_dtype, memory

        if self.device != "cpu" and self._options.gpu_dtype:
            return self._options.gpu_dtype
        total = self._runner.call(memory.total_memory, self.device)
        self.unchecked_fallback = default_dtype.fallback(architecture, self.weights, self.device, total)
        return self.unchecked_fallback.dtypes[0] if self.unchecked_fallback else "float32"

    def _behaviour(self) -> Behaviour | None:
        """Sketch what the user's own model object does. Any other model does what its files say."""
        if not self.is_users_object:
            return None
        from attnlake.ingest.model.identity import behaviour

        return behaviour(self.checkpoint.model, self.name)
