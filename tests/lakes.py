"""Comparing lakes, and running jobs in processes that can be killed."""

import importlib
import json
import multiprocessing
import os
import shutil
import signal
import sys
import threading
import zlib
from pathlib import Path
from unittest import mock

from polars.testing import assert_frame_equal

from attnlake import api
from attnlake.store import Lake

SMALL = {
    "label": "tiny",
    "family": "period-2,logistic-3.9",
    "realizations": 3,
    "lengths": "10,24",
    "forecast": "5",
}
EDITS = {"edit": "skip,cut-near=2", "horizon": 4}
VIEWS = {
    "keys": "select * exclude (capture_id) from keys",
    **{
        view: f"from {view}"
        for view in (
            "layer_diagnostics",
            "layer_baselines",
            "layer_hubs",
            "extrapolation",
            "nodes",
            "states",
            "tags",
            "labels",
        )
    },
    "modes": "select model, family, realization, n, layer, mode, eigenvalue from modes",
}

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    ["tiny", "transformers.models.llama.modeling_llama", "accelerate", "scipy.linalg"]
)


def build(lake, model, **options):
    api.ingest(lake, model=model, **SMALL | options)
    api.compute(lake)


def tables(lake, partial=False):
    with api.snapshot(lake, partial=partial) as snapshot:
        return {name: snapshot.sql(f"{query} order by all") for name, query in VIEWS.items()}


def assert_same_tables(lake, other):
    for ours, theirs in zip(tables(lake).values(), tables(other).values(), strict=True):
        assert_frame_equal(ours, theirs, abs_tol=1e-5, rel_tol=1e-4)


def effects(lake):
    return api.sql(lake, "from effects order by model, family, realization, n, edit, layer, control, scope")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def flip(path, where=0.5):
    data = bytearray(path.read_bytes())
    data[int(len(data) * where)] ^= 4
    path.write_bytes(data)


HARMS = {
    "flipped": flip,
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "emptied": lambda path: path.write_bytes(b""),
    "missing": lambda path: path.unlink(),
}


def assert_found_and_mended(lake, clean, model, cli, name):
    found = cli("verify", "--lake", lake)
    assert (found.exit_code, name in found.stdout, "verify --repair" in found.stdout) == (1, True, True)
    assert cli("verify", "--repair", "--lake", lake).exit_code == 0
    assert api.verify(lake).problems == ()
    build(lake, model)
    assert_same_tables(lake, clean)
    key = ("tiny", "logistic-3.9", 1, 24, 2)
    assert (Lake(lake).attention(*key) == Lake(clean).attention(*key)).all()


def as_released(lake):
    """Rewrite the commits without a model's lead and behaviour, which release 0.1 did not keep."""
    shutil.rmtree(Path(lake, "checkpoints"), ignore_errors=True)
    for path in Path(lake, "catalog").glob("*.json"):
        change = json.loads(path.read_bytes())["change"]
        for record in change["put"]:
            if record["type"] == "model":
                for name in "lead lead_text behaviour chat_template chat_date lead_hub_share".split():
                    del record[name]
                record["bos"] = "always"
        body = json.dumps(change).encode()
        path.write_bytes(b'{"crc": %d, "change": %s}\n' % (zlib.crc32(body), body))


def old(folder):
    """A copy of the lake that was kept of format 1."""
    return shutil.copytree(Path(__file__).parent / "fixtures/format-1/lake", folder)


def in_small_pieces(patch=setattr):
    """Make a lake of a few captures behave as a large one: many groups, shards, batches and checkpoints."""
    for name, value in {
        "ingest.capture.run.GROUP_CAPTURES": 2,
        "ingest.generate.plan.LOT_PROMPTS": 3,
        "store.files.group_writer._CHUNK_BYTES": 1,
        "store.files.group_writer._SHARD_BYTES": 8000,
        "store.batch._PARTS": 10,
        "store.catalog.log._LONGEST_TAIL": 70,
        "store.upkeep.compact._IDLE_TAIL": 40,
        "store.upkeep.compact._CROWD": 3,
    }.items():
        module, _, constant = name.rpartition(".")
        module = importlib.import_module(f"attnlake.{module}")
        assert hasattr(module, constant)
        patch(module, constant, value)


def start(function, *arguments, **options):
    process = _context.Process(target=function, args=arguments, kwargs=options)
    process.start()
    return process


def finish(process):
    process.join(120)
    return process.exitcode


def command(*arguments):
    from attnlake.cli import main

    main([str(argument) for argument in arguments])


def interrupted(lake, commands, at, delay=0.0, stop=signal.SIGKILL, tally=None):
    """Run the commands, and send this process `stop` at its `at`-th change to a file, or just after."""
    in_small_pieces()
    count, changes = 0, {"os.link", "os.rename", "os.remove", "os.mkdir", "os.rmdir"}

    def watch(event, arguments):
        nonlocal count
        if event in changes or (
            event == "open" and "w" in str(arguments[1]) and str(lake) in str(arguments[0])
        ):
            count += 1
            if count == at and delay:
                threading.Timer(delay, os.kill, (os.getpid(), stop)).start()
            elif count == at:
                os.kill(os.getpid(), stop)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.addaudithook(watch)
    for arguments in commands:
        succeed(*arguments, "--lake", lake)
    if tally:
        Path(tally).write_text(str(count))


def succeed(*arguments):
    try:
        command(*arguments)
    except SystemExit as end:
        if end.code:
            raise


def with_small_files(limit, *arguments):
    """As on a full disk, a write past the limit fails partway."""
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    command(*arguments)


def die(attention, hidden):
    os._exit(1)


def letter_of(attention, hidden, nodes, fields):
    return {"text": "".join(nodes), "letter": fields["letter"]}


def process_pool():
    from concurrent.futures import ProcessPoolExecutor

    return ProcessPoolExecutor(2, mp_context=_context)


def build_on_cluster(lake, model):
    """On a real scheduler with two worker processes, one of which is killed in each stage."""
    from distributed import LocalCluster

    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(**settings, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster,
        mock.patch("attnlake.ingest.capture.run.GROUP_CAPTURES", 1),  # So that a stage has several tasks.
    ):
        killed = []

        def progress(stage, done, total):
            if 0 < done < total and stage in ("capture", "compute") and stage not in killed:
                os.kill(cluster.workers[len(killed)].pid, signal.SIGKILL)
                killed.append(stage)

        api.ingest(lake, model=model, scheduler=cluster.scheduler_address, progress=progress, **SMALL)
        api.compute(lake, scheduler=cluster.scheduler_address, progress=progress)
        assert len(killed) == 2
        api.intervene(lake, scheduler=cluster.scheduler_address, **EDITS)
