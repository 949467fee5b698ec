"""The forecasts of one prompt, and how a worker turns them into rows."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from attnlake.ingest.forecast.scale import ForecastScale
from attnlake.ingest.model.loader import ModelLoader
from attnlake.ingest.tokens.encoder import NumberTokens
from attnlake.ingest.tokens.prompt import Prompt
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.records import Model, Source
from attnlake.store.definitions.table import Table
from attnlake.store.files.parts import NewPart
from attnlake.store.keys import RunId

if TYPE_CHECKING:
    from attnlake.ingest.forecast.forecaster import Forecaster
    from attnlake.ingest.model.network import Network, Output, OutputRequest

FORECAST_VERSION = "1"


@dataclass(frozen=True)
class ForecastTask:
    """The forecasts to make from one prompt. They can share the pass of a capture that begins with it."""

    model_name: str
    sources: list[Source]
    """All the sources that have this prompt's states."""
    prompt: Prompt
    numbers: NumberTokens
    targets: dict[int, int]
    """The state that really follows the first t states, for each t."""
    scale: ForecastScale | None = None
    """The scale of a user's series. A built-in family has none, and is read as it is stored."""

    @property
    def runs(self) -> list[RunId]:
        return [RunId(self.model_name, *source.id) for source in self.sources]

    def is_done(self, catalog: Catalog) -> bool:
        slots = map(self._table.slot, self.runs)
        return all(catalog.covered(slot, FORECAST_VERSION) >= self.targets.keys() for slot in slots)

    def parts(self, network: "Network") -> list[NewPart]:
        """Make the forecasts by passes of their own."""
        return self._parts_of(self._forecaster(network).log_probabilities(self.prompt.ids, self._contexts))

    def output_request(self, network: "Network", ids: list[int]) -> "OutputRequest | None":
        return self._forecaster(network).output_request(ids, self._contexts)

    def parts_after(self, network: "Network", ids: list[int], output: "Output") -> list[NewPart]:
        return self._parts_of(self._forecaster(network).from_output(output, ids, self._contexts))

    @property
    def _table(self) -> Table:
        return tables.SERIES_FORECASTS if self.scale else tables.FORECASTS

    @property
    def _contexts(self) -> list[int]:
        """Return the number of tokens that precede each forecast."""
        return [self.prompt.positions(2 * t) for t in self.targets]

    def _forecaster(self, network: "Network") -> "Forecaster":
        from attnlake.ingest.forecast.forecaster import Forecaster

        return network.once(Forecaster, self.numbers)

    def _parts_of(self, by_context: Mapping[int, NDArray[np.float64]]) -> list[NewPart]:
        """Turn the numbers' log-probabilities after each context into rows."""
        logs = np.stack([by_context[length] for length in self._contexts])
        masses = np.logaddexp.reduce(logs, axis=1)
        frame = pl.DataFrame(
            {
                "t": list(self.targets),
                "target": list(self.targets.values()),
                "log_probabilities": list(logs - masses[:, None]),
                "numeric_mass": np.exp(masses),
            }
        )
        if self.scale:
            frame = frame.with_columns(**{name: pl.lit(value) for name, value in asdict(self.scale).items()})
        return [NewPart(self._table, run, frame, tuple(self.targets), FORECAST_VERSION) for run in self.runs]


def run_forecast(loader: ModelLoader, task: ForecastTask) -> tuple[list[NewPart], list[Model | Source]]:
    """Return the task's rows, and the records that they were made from."""
    with loader.running() as network:
        return task.parts(network), [loader.record, *task.sources]
