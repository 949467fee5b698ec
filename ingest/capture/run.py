"""Making one group of captures, storing or measuring their layers, and committing them together."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import partial

import polars as pl

from attnlake.ingest.capture.measurer import Measurer
from attnlake.ingest.capture.passes import Passes
from attnlake.ingest.capture.recipe import CaptureRecipe
from attnlake.ingest.capture.task import CaptureTask
from attnlake.ingest.capture.value_graph import check_value_graph
from attnlake.ingest.model.loader import ModelLoader
from attnlake.ingest.model.network import Network
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.arrays import FINAL_HIDDEN, VALUE_ATTENTION
from attnlake.store.definitions.records import Capture, Provenance
from attnlake.store.draft import Draft, drafting
from attnlake.store.errors import AttnlakeError
from attnlake.store.files.group_writer import GroupWriter, node_values
from attnlake.store.files.parts import NewPart
from attnlake.store.files.sizes import GROUP_BYTES, GROUP_CAPTURES, SMALL_CAPTURE
from attnlake.store.lake import Lake
from attnlake.store.memory import release_freed_memory
from attnlake.store.versions import library_versions
from attnlake.store.wording import abridge

_WRITERS_FOR_A_GPU = 8


def group_captures(tasks: Iterable[CaptureTask]) -> list[list[CaptureTask]]:
    """Divide the tasks into groups, each of which is one commit and at most one Zarr group.

    Small captures of like length share a group. The groups of one opening follow each other.
    """
    groups: list[list[CaptureTask]] = []
    filling: dict[object, list[CaptureTask]] = {}
    for task in sorted(tasks, key=lambda task: (task.opening or (), -task.prompt.n)):
        form = task.arrays, task.prompt.channels, task.keeps_tensors, task.opening
        group = filling.get(form, [])
        longest = group[0] if group else task
        is_full = len(group) >= min(GROUP_CAPTURES, GROUP_BYTES // max(1, longest.size))
        is_large = task.keeps_tensors and longest.size > SMALL_CAPTURE
        if not group or is_full or is_large or 2 * task.prompt.n < longest.prompt.n:
            group = filling[form] = []
            groups.append(group)
        group.append(task)
    return groups


def run_captures(
    lake: Lake,
    loader: ModelLoader,
    recipe: CaptureRecipe,
    tasks: list[CaptureTask],
    advance: Callable[[], None],
) -> int:
    """Capture and commit one group's prompts. Return the number of attention rows that underflowed."""
    catalog = lake.catalog()
    to_capture, to_read = [], []
    for task in tasks:  # Another process may have made some since this one planned.
        stored = catalog.captures.get(task.id)
        is_unscored = task.scored and not catalog.covered(tables.NODE_SCORES.slot(task.id))
        if task.arrays and not (stored and stored.holds(task.arrays)):
            to_capture.append(task)
        elif is_unscored or any(reading.lacking(catalog) for reading in task.readings):
            to_read.append(task)
        else:
            advance()
    group = _Group(lake, loader, recipe, tasks)
    with drafting(lake) as draft:
        if to_capture or to_read:
            group.make_passes(draft, to_capture, to_read, advance)
        catalog = lake.catalog()
        records = [record for task in tasks for record in task.keys.records(loader.record)]
        parts = [part for task in tasks for part in task.keys.lacking_parts(catalog)]
        draft.commit([*records, *group.captures], [*parts, *group.parts])
    return sum(capture.provenance.underflowed_rows for capture in group.captures)


class _Group:
    """The captures and table rows that one group's passes give."""

    def __init__(
        self, lake: Lake, loader: ModelLoader, recipe: CaptureRecipe, tasks: list[CaptureTask]
    ) -> None:
        self._lake, self._loader, self._recipe = lake, loader, recipe
        self._nodes = {task.id: task.prompt.nodes() for task in tasks}
        self.parts = [NewPart(tables.NODES, id_, frame) for id_, frame in self._nodes.items()]
        self.captures: list[Capture] = []

    def make_passes(
        self,
        draft: Draft,
        to_capture: list[CaptureTask],
        to_read: list[CaptureTask],
        advance: Callable[[], None],
    ) -> None:
        """Capture some tasks, and make passes that give only table rows for others."""
        release_freed_memory()
        with self._loader.running() as network:
            passes = Passes(self._loader, network, advance)
            if to_capture:
                self._capture(draft, network, passes, to_capture)
            if to_read:
                list(passes.run(to_read, frozenset(), lambda _: None))
        self.parts += passes.parts

    def _capture(self, draft: Draft, network: Network, passes: Passes, tasks: list[CaptureTask]) -> None:
        _check_heads(network, tasks[0], passes.layers)
        if VALUE_ATTENTION in tasks[0].arrays:
            network.once(check_value_graph, passes.layers)
        catalog = self._lake.catalog()
        captures = [self._record(catalog, network, passes.layers, task) for task in tasks]
        if self._recipe.measurer and not tasks[0].keeps_tensors:
            underflowed = self._measure(self._recipe.measurer, catalog, passes, tasks, captures)
        else:
            folder, lengths = draft.tensor_folder(tasks[0].first_key), [task.prompt.n for task in tasks]
            threads = 1 if network.device.type == "cpu" else _WRITERS_FOR_A_GPU
            with GroupWriter(self._lake.storage, folder, passes.layers, lengths, threads) as writer:
                write = partial(writer.write, precision=self._loader.record.precision)
                underflowed = list(passes.run(tasks, tasks[0].arrays, write))
                placed = writer.finish([node_values(self._nodes[task.id]) for task in tasks])
            captures = list(map(Capture.with_tensors, captures, placed))
        for capture, rows in zip(captures, underflowed, strict=True):
            provenance = capture.provenance.model_copy(update={"time": _now(), "underflowed_rows": rows})
            self.captures.append(capture.model_copy(update={"provenance": provenance}))

    def _measure(
        self,
        measurer: Measurer,
        catalog: Catalog,
        passes: Passes,
        tasks: list[CaptureTask],
        captures: list[Capture],
    ) -> list[int]:
        """Make the tables of every key that the captures serve, and return each pass's underflowed rows."""
        graphs = [(task.id, entry.key.n) for task in tasks for entry in (*task.keys.new, *task.keys.kept)]
        if stored := [task.id for task in tasks if task.id in catalog.captures]:
            graphs += catalog.keys.frame.filter(pl.col("capture_id").is_in(stored))["capture_id", "n"].rows()
        lengths = defaultdict(set)
        for id_, n in graphs:
            lengths[id_].add(n)
        measuring = measurer.measuring(catalog, captures, lengths)
        underflowed = list(passes.run(tasks, measuring.arrays, measuring.add))
        self.parts += measuring.parts()
        return underflowed

    def _record(
        self, catalog: Catalog, network: Network, layers: tuple[int, ...], task: CaptureTask
    ) -> Capture:
        """Return the capture's record as it stands before the pass, with no tensors."""
        prompt, stored = task.prompt, catalog.captures.get(task.id)
        provenance = Provenance(
            time=_now(),
            device=str(network.device),
            attention_path=network.attention_path,
            versions=library_versions(),
        )
        return Capture(
            id=task.id,
            first_key=task.first_key,
            n=prompt.n,
            lead=prompt.lead,
            channels=prompt.channels,
            serves_prefixes=task.serves_prefixes,
            layers=layers,
            optional=tuple(sorted(array.name for array in task.arrays if array.is_optional)),
            tensors=None,
            provenance=provenance,
            response=(prompt.response.start + 1, prompt.response.stop) if prompt.response else None,
            final_layer=len(network.blocks) + 1 if FINAL_HIDDEN in task.arrays else None,
            spectra=self._recipe.spectra or bool(stored and stored.spectra),
        )


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _check_heads(network: Network, task: CaptureTask, layers: tuple[int, ...]) -> None:
    counts = [network.heads[layer] for layer in layers]
    if len(set(counts)) > 1 and any("head" in array.axes for array in task.arrays):
        raise AttnlakeError(
            f"The layers of {network.name} differ in their number of heads ({abridge(counts, 40)}). "
            "For --heads, choose --layers that have equally many, under a --label of their own."
        )
