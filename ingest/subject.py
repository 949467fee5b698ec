"""The model under study: its name, settings and tokenizer. Torch is imported only if something needs it."""

import logging
from datetime import date, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import polars as pl

from attnlake.ingest import chat
from attnlake.ingest import lead as leads
from attnlake.ingest.encoder import Encoder
from attnlake.ingest.inputs import families
from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.lead import Lead
from attnlake.ingest.model.checkpoint import resolve
from attnlake.ingest.prompts import Prompt
from attnlake.ingest.step import Step
from attnlake.ingest.worker import Runtime, TrialTask, run_trial
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Behaviour, Model
from attnlake.store.definitions.settings import Dtype
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import digest
from attnlake.store.runner import Runner

if TYPE_CHECKING:
    from attnlake.ingest.default_dtype import Fallback
    from attnlake.ingest.examination import CheckInput
    from attnlake.ingest.model.architecture import Architecture
    from attnlake.ingest.model.loading import WeightsSize

log = logging.getLogger("attnlake")


class Subject:
    """Until `try_out`, what only the weights can tell is assumed.

    That is the first lead, shared prefixes, and, where float32 is out, that the model passes in 16 bits.
    """

    def __init__(self, step: Step, catalog: Catalog, runner: Runner) -> None:
        options = step.options
        self._options, self._layers, self._runner = options, step.layers, runner
        self.name, self.checkpoint = resolve(options, catalog)
        self._longest, self._arrays = max(step.lengths), step.arrays
        self._unchecked_fallback: Fallback | None = None
        self._prompts: dict[tuple[str, int | None], Prompt] = {}
        if self.checkpoint.model is not None and (runner.is_remote or options["device"]):
            raise AttnlakeError(
                "A loaded model runs in this process, where it is. Leave out device and scheduler."
            )
        self.model = self._settle(catalog.models.get(self.name))
        if lead := self._lead_asked_for():
            self._bind(lead)
        catalog.check_names([self.model])

    @cached_property
    def architecture(self) -> "Architecture":
        from attnlake.ingest.model.architecture import describe
        from attnlake.ingest.model.loading import load_config

        return describe(load_config(self.checkpoint), self.name)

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

        if self.checkpoint.model is not None:
            return str(self.checkpoint.model.device)
        device = self._runner.call(choose_device, self._options["device"])  # The workers' hardware counts.
        if device.note:
            log.warning(device.note)
        return device.name

    @cached_property
    def lead(self) -> Lead:
        if self.model.lead is None:
            return self._first_choice
        lead = Lead.of(self.tokenizer, self.model.lead)
        if self.model.lead_text is None:
            self._bind(lead)
            if self.model.bos == "always" and lead != self._first_choice:
                log.warning(
                    "%s keeps the lead of its captures, %r. Under a new --label it would get %r.",
                    self.name,
                    lead.text,
                    self._first_choice.text,
                )
        return lead

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.tokenizer, self.lead.tokens, self.model.chat_date)

    @cached_property
    def shared_positions(self) -> int:
        """Up to this many tokens, one pass serves a prompt's prefixes too."""
        return self.architecture.shared_positions

    @property
    def runtime(self) -> Runtime:
        return Runtime(self.name, self.checkpoint, self.model.dtype, self.device)

    @property
    def has_head(self) -> bool:
        """Whether it gives logits. A loaded `AutoModel` does not."""
        return self.checkpoint.model is None or self.checkpoint.model.get_output_embeddings() is not None

    def prompt(self, sample: Sample, n: int) -> Prompt:
        """A prompt whose first n nodes are the key's. It may be longer, or too short."""
        if sample.family.kind.is_shuffled:
            sample = families.shuffle(sample, min((n + 1) // 2, len(sample.data)))
        data, states = sample.data, None
        if isinstance(data, np.ndarray):
            # No token spans two nodes, so the states that follow would change nothing.
            states = max(n, self._longest) // 2 + 2
            data = data[:states]
        if (sample.content, states) not in self._prompts:
            self._prompts[sample.content, states] = self._checked(self.encoder.encode(data))
        return self._prompts[sample.content, states]

    def probe_prompt(self, lead: Lead) -> Prompt:
        return self._checked(leads.probe_prompt(self.tokenizer, lead, self.architecture.positions))

    def check_input(self) -> "CheckInput":
        """Return the prompt on which the model's numbers are checked, with what the check needs besides."""
        from attnlake.ingest.examination import NODES, CheckInput

        sample, refusal = families.generate(families.choose(["logistic-3.9"], {})[0], 0), None
        try:
            prompt, numbers = self.prompt(sample, NODES), self.encoder.number_tokens()
        except AttnlakeError as error:  # Such a model still reads text.
            prompt, numbers, refusal = self.probe_prompt(self.lead), [], str(error)
        prompt = prompt.prefix(min(NODES, prompt.nodes_within(self.architecture.positions)))
        return CheckInput(prompt, self._arrays, numbers, refusal)

    def bind_chat_template(self, catalog: Catalog) -> None:
        if not (template := self.tokenizer.chat_template):
            return
        known: dict[str, object] = {"chat_template": digest(template)}
        if chat.asks_for_date(template) and self.model.chat_date is None:
            known["chat_date"] = self._first_chat_date(catalog)
        self.model = self.model.model_copy(update=known)

    def try_out(self, must_work: bool = True) -> None:
        """Run the model briefly, where it is to run, and put what it shows in place of the assumptions.

        With `must_work`, a lead that fails to take the sink is refused, unless the user chose it.
        """
        if self._unchecked_fallback:
            from attnlake.ingest.default_dtype import first_that_passes

            dtype = first_that_passes(
                self._unchecked_fallback, self.runtime, self.check_input(), self._runner
            )
            self.model, self._unchecked_fallback = self.model.model_copy(update={"dtype": dtype}), None
        is_open, tried = self.model.lead is None, [self.lead]
        if is_open:
            tried.append(leads.with_newline(self.tokenizer, self.lead))
        task = TrialTask(self.runtime, {lead: self.probe_prompt(lead) for lead in tried})
        trial = self._runner.call(run_trial, task)
        for note in trial.notes:
            log.warning(note)
        self.shared_positions, shares = trial.shared_positions, trial.hub_shares
        best = min(shares, key=shares.__getitem__)
        if must_work and not self._lead_is_chosen_by_user:
            leads.require_working(self.name, shares)
            if is_open:
                leads.explain_choice(self.name, best, shares)
        self._bind(best)
        self.model = self.model.model_copy(update={"lead_hub_share": shares[best]})
        if best != self.lead:
            self.lead, self._prompts = best, {}
            self.encoder = Encoder(self.tokenizer, best.tokens, self.model.chat_date)

    @property
    def _lead_is_chosen_by_user(self) -> bool:
        """Whether the lead was named, in this ingest or in the one that bound the model's name."""
        is_named_now = self._options["lead"] is not None or self._options["bos"] not in (None, "auto")
        return is_named_now or self.model.bos != "auto"

    def _first_chat_date(self, catalog: Catalog) -> date:
        """Release 0.2 gave templates the real date, so its names go on with the day of their first prompt."""
        prompts = [name for name, family in catalog.families.items() if family.kind.is_whole]
        captures = catalog.captures.frame.filter(pl.col("family").is_in(prompts), model=self.name)
        if self.model.chat_template is None or captures.is_empty():
            return chat.USUAL_DATE
        return datetime.fromisoformat(min(captures["time"])).date()

    @cached_property
    def _first_choice(self) -> Lead:
        return leads.first_choice(self.tokenizer, self.architecture.bos_token)

    def _lead_asked_for(self) -> Lead | None:
        """None leaves it to the lake or, under a new name, to `try_out`."""
        bos, text = self._options["bos"], self._options["lead"]
        if text is not None:
            return leads.from_text(self.tokenizer, text)
        if bos in (None, "auto") or (bos == self.model.bos and self.model.lead is not None):
            return None
        if bos == "tokenizer":
            return leads.added_by(self.tokenizer)
        return self._first_choice if bos == "always" else leads.NO_LEAD

    def _bind(self, lead: Lead) -> None:
        self.model = self.model.model_copy(update={"lead": lead.tokens, "lead_text": lead.text})

    def _checked(self, prompt: Prompt) -> Prompt:
        if max(prompt.ids, default=0) >= self.architecture.vocabulary:
            raise AttnlakeError(f"The tokenizer has tokens that {self.name} lacks. Use the model's own.")
        return prompt

    def _settle(self, bound: Model | None) -> Model:
        options = self._options
        settings = {name: options.get(name) for name in ("dtype", "pool", "precision")} | {
            "layers": self._layers
        }
        given = {name: value for name, value in settings.items() if value is not None}
        if self.checkpoint.model is not None:
            own = str(self.checkpoint.model.dtype).removeprefix("torch.")
            if given.setdefault("dtype", own) != own or own not in get_args(Dtype):
                raise AttnlakeError(f"A loaded model runs as it is, in {own}. Convert it first, with `.to`.")
        given |= {"revision": self.checkpoint.identity, "behaviour": self._behaviour()}
        if bound:
            return Model.model_validate(bound.model_dump() | given)
        architecture = self.architecture  # It refuses an unfit model before anything else is said of it.
        dtype = given.get("dtype") or self._default_dtype(architecture)
        defaults = {
            "name": self.name,
            "checkpoint": self.checkpoint.location,
            "dtype": dtype,
            "bos": options["bos"] or ("auto" if options["lead"] is None else "custom"),
            "pool": "last",
            "precision": "single" if dtype == "float32" else "half",
            "layers": None,
        }
        return Model.model_validate(defaults | given)

    def _default_dtype(self, architecture: "Architecture") -> Dtype:
        from attnlake.ingest.default_dtype import fallback
        from attnlake.ingest.model.memory import total_memory

        if self.device != "cpu" and self._options["gpu_dtype"]:
            return self._options["gpu_dtype"]
        memory = self._runner.call(total_memory, self.device)
        self._unchecked_fallback = fallback(architecture, self.weights, self.device, memory)
        return self._unchecked_fallback.dtypes[0] if self._unchecked_fallback else "float32"

    def _behaviour(self) -> Behaviour | None:
        """A checkpoint that attnlake loads itself does what its files say."""
        if self.checkpoint.model is None:
            return None
        from attnlake.ingest.model.identity import behaviour
        from attnlake.ingest.model.network import Network

        return behaviour(Network.of(self.checkpoint.model, self.name))
