"""Running queries that may only read the lake, in a process that is killed at a limit of time or memory.

DuckDB's own limits are not enough. It neither counts nor interrupts the making of one huge value, so
`select range(200000000)` would take minutes and many gigabytes.
"""

import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import duckdb
import psutil
import pyarrow

import attnlake
from attnlake.queries import listing
from attnlake.queries.snapshot import Snapshot
from attnlake.store.errors import AttnlakeError
from attnlake.store.lake import Lake
from attnlake.store.wording import format_bytes

_MOST_BYTES = 500_000_000
_ALLOWED = {"SELECT", "EXPLAIN", "MULTI", "CREATE"}
"""The kinds of statement that may run. A pivot is a MULTI, and a CREATE can make only a temporary object."""
_START = """
import importlib.util, sys
sys.modules["attnlake"] = importlib.util.module_from_spec(
    importlib.util.spec_from_file_location("attnlake", sys.argv[1])
)
from attnlake.queries.confined import answer_questions
answer_questions(sys.argv[2])
"""
"""The process is told where this package is, since `python cli.py` runs a clone that is not installed."""


@dataclass(frozen=True)
class Limits:
    seconds: float
    gigabytes: float

    def __post_init__(self) -> None:
        if not (self.seconds > 0 and self.gigabytes > 0):
            raise AttnlakeError("--time-limit and --memory-limit must be above 0.")


class Question(NamedTuple):
    query: str
    most_rows: int
    partial: bool


class Answer(NamedTuple):
    rows: pyarrow.Table
    has_more_rows: bool
    advice: list[str]
    """For a result with no rows, what would fill the empty views that the query read."""


class QueryProcess:
    """The process that answers one query at a time. It is started again after it has been killed."""

    def __init__(self, lake: Lake, limits: Limits) -> None:
        self._command = [sys.executable, "-P", "-c", _START, attnlake.__file__, lake.location]
        self._limits, self._lock = limits, threading.Lock()
        self._process = self._start()

    def ask(self, question: Question) -> Answer:
        """Return the answer from the lake as it is now."""
        with self._lock, ThreadPoolExecutor(1) as listener:
            if self._process.poll() is not None:
                self.close()
                self._process = self._start()
            reply = listener.submit(self._exchange, question)
            if refusal := self._wait_within_limits(reply):
                self._process.kill()
                self._process.wait()
                raise AttnlakeError(refusal)
        if isinstance(answer := reply.result(), AttnlakeError):
            raise answer
        return answer

    def close(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._process.kill()

    def _start(self) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def _exchange(self, question: Question) -> Answer | AttnlakeError:
        assert self._process.stdin
        assert self._process.stdout
        try:
            pickle.dump(question, self._process.stdin)
            self._process.stdin.flush()
            reply: Answer | AttnlakeError = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            return AttnlakeError("The process that ran the query has ended. See the explorer's terminal.")
        return reply

    def _wait_within_limits(self, reply: Future[Answer | AttnlakeError]) -> str | None:
        """Wait for the reply. If a limit is passed first, return the message that says so."""
        limits, started = self._limits, time.monotonic()
        advice = "Ask for less, start the explorer with a higher {}, or use `attnlake sql`."
        watched = psutil.Process(self._process.pid)
        while not wait([reply], timeout=0.02).done:
            if time.monotonic() - started > limits.seconds:
                return f"The query was stopped after {limits.seconds:g} s. {advice.format('--time-limit')}"
            with suppress(psutil.NoSuchProcess):
                if watched.memory_info().rss > limits.gigabytes * 1e9:
                    used = f"{limits.gigabytes:g} GB of memory"
                    return f"The query was stopped at {used}. {advice.format('--memory-limit')}"
        return None


def answer_questions(location: str) -> None:
    """Read questions from standard input and write the replies to standard output, until the input ends."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C reaches this process too, and needs no traceback.
    answerer = _Answerer(Lake(location))
    with suppress(AttnlakeError):  # Most first queries read this view. One that fails here will say why.
        answerer.answer(Question("select count(*) from (from results limit 0)", 1, partial=True))
    with suppress(EOFError):
        while question := pickle.load(sys.stdin.buffer):
            reply: Answer | AttnlakeError
            try:
                reply = answerer.answer(question)
            except AttnlakeError as error:
                reply = AttnlakeError(str(error))
            pickle.dump(reply, sys.stdout.buffer)
            sys.stdout.buffer.flush()


class _Answerer:
    """What answers the questions inside the process. It keeps its snapshot until the lake changes."""

    def __init__(self, lake: Lake) -> None:
        self._lake = lake
        self._snapshot: Snapshot | None = None

    def answer(self, question: Question) -> Answer:
        snapshot = self._lake.retry_if_changed(partial(self._prepared_snapshot, question.query))
        _refuse_changes(snapshot.connection, question.query)
        snapshot.connection.execute(f"set variable partial = {question.partial}; begin transaction read only")
        try:
            with snapshot.querying(question.query, warn=False) as result:
                rows = result.limit(question.most_rows + 1).to_arrow_table()
        finally:
            snapshot.connection.rollback()  # The query's temporary objects go with it.
        if rows.nbytes > _MOST_BYTES:
            raise AttnlakeError(
                f"The result is over {format_bytes(_MOST_BYTES)}. Save it with `attnlake sql --output FILE`."
            )
        advice = [] if len(rows) else listing.advice(snapshot, question.query)
        return Answer(rows.slice(0, question.most_rows), len(rows) > question.most_rows, advice)

    def _prepared_snapshot(self, query: str) -> Snapshot:
        catalog = self._lake.catalog()
        if self._snapshot is None or self._snapshot.catalog.position != catalog.position:
            self._snapshot = Snapshot(self._lake, catalog, is_confined=True)
        self._snapshot.prepare(query)
        return self._snapshot


def _refuse_changes(connection: duckdb.DuckDBPyConnection, query: str) -> None:
    try:
        kinds = {statement.type.name for statement in connection.extract_statements(query)}
    except duckdb.Error as error:
        raise AttnlakeError(str(error)) from error
    if refused := sorted(kinds - _ALLOWED):
        raise AttnlakeError(
            f"The explorer only reads, so it does not run a statement of the kind {refused[0]}. "
            "Write a `select`, or use `attnlake sql`."
        )
