"""What a job needs of whatever runs its tasks. `compute/runners.py` has the runners themselves."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


class Runner(Protocol):
    @property
    def is_remote(self) -> bool:
        """The tasks may run in other processes."""

    def run(
        self, stage: str, function: Callable[[Task], Result], tasks: Iterable[Task], total: int
    ) -> Iterator[Result]:
        """Results in the order in which they finish."""

    def run_lots(
        self, stage: str, function: Callable[[list[Task], Callable[[], None]], Result], lots: list[list[Task]]
    ) -> Iterator[Result]:
        """Each lot as one task. Progress counts their items: the function calls back as it finishes each."""

    def call(self, function: Callable[[Task], Result], task: Task) -> Result:
        """One task, where the others run, and with no stage of its own."""

    def share(self, items: Iterable[Task]) -> list[Task]:
        """Those that are this process's to do, if several divide the job."""
