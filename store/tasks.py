"""Running a list of independent tasks on any `concurrent.futures` executor."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from dataclasses import dataclass
from typing import TypeVar

from attnlake.store.errors import AttnlakeError

Task = TypeVar("Task")
Result = TypeVar("Result")

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the steps done and the steps in all."""


@dataclass(frozen=True)
class Shard:
    """Share `index` of `count`, counting from 0, of a job that several processes divide."""

    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str | None) -> "Shard":
        index, _, count = (text or "0/1").partition("/")
        if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
            raise AttnlakeError(f"--shard {text} is not I/K with I from 0 to K − 1, such as 0/4.")
        return cls(int(index), int(count))

    def take(self, items: Iterable[Task]) -> list[Task]:
        return list(items)[self.index :: self.count]


@dataclass(frozen=True)
class Runner:
    executor: Executor | None = None
    """None runs the tasks one after another in this thread."""
    progress: Progress | None = None
    window: int = 256
    """The most tasks submitted and not yet collected, which bounds memory and the work a kill can lose."""

    def run(
        self, stage: str, function: Callable[[Task], Result], tasks: Iterable[Task], total: int
    ) -> Iterator[Result]:
        """Results in the order in which they finish."""
        report = self.progress if self.progress and total else lambda *_: None
        report(stage, 0, total)
        for done, result in enumerate(self._results(function, iter(tasks)), 1):
            yield result
            report(stage, done, total)

    def call(self, function: Callable[[Task], Result], task: Task) -> Result:
        """One task, where the others run, and with no stage of its own."""
        [result] = self._results(function, iter([task]))
        return result

    def _results(self, function: Callable[[Task], Result], tasks: Iterator[Task]) -> Iterator[Result]:
        if self.executor is None:
            yield from map(function, tasks)
            return
        running: set[Future[Result]] = set()
        try:
            while True:
                more = itertools.islice(tasks, self.window - len(running))
                running.update(self.executor.submit(function, task) for task in more)
                if not running:
                    return
                finished, running = wait(running, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in finished)
        except BrokenExecutor as error:
            raise AttnlakeError(
                "A worker died, perhaps for lack of memory. Finished work is kept: run the same command "
                "again."
            ) from error
        finally:
            for future in running:
                future.cancel()
