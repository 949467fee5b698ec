"""The protocol through which a job runs its tasks. `compute/runners.py` implements it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


class Runner(Protocol):
    @property
    def is_remote(self) -> bool:
        """Return whether the tasks may run in other processes."""

    def run(
        self, stage: str, function: Callable[[Task], Result], tasks: Iterable[Task], total: int
    ) -> Iterator[Result]:
        """Yield `function(task)` for each task as it finishes, and show progress under the name `stage`."""

    def run_lots(
        self, stage: str, function: Callable[[list[Task], Callable[[], None]], Result], lots: list[list[Task]]
    ) -> Iterator[Result]:
        """Run each list of items as one task. `function` calls back after each item, to count progress."""

    def call(self, function: Callable[[Task], Result], task: Task) -> Result:
        """Run a single task where the others run, without showing progress."""

    def share(self, items: Iterable[Task]) -> list[Task]:
        """Return the items that this process must do, when several processes divide the job."""
