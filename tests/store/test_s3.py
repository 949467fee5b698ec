"""A lake on a real S3 server: SeaweedFS, on loopback, with made-up keys, behind a proxy that can fail."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import s3fs
from aiobotocore.client import AioBaseClient
from botocore.exceptions import ClientError
from polars.testing import assert_frame_equal

import lakes
from attnlake import api
from attnlake.store import AttnlakeError, DamageError, Lake
from s3_proxy import Proxy, refusal

SERVICES = [f"{name}.port{kind}" for name in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def running_proxy():
    with Proxy() as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield proxy
        proxy.shutdown()


@pytest.fixture
def proxy(server, running_proxy):
    yield running_proxy
    running_proxy.mend()


@pytest.fixture(scope="module")
def server(tmp_path_factory, program, running_proxy):
    folder, weed = tmp_path_factory.mktemp("s3"), program("weed")
    with ExitStack() as held:
        ports = {
            name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for name in SERVICES
        }
    identity = {
        "name": "test",
        "credentials": [{"accessKey": "made", "secretKey": "up"}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [
        weed,
        "server",
        "-s3",
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
    ]
    command += [f"-s3.config={folder / 's3.json'}", "-master.volumeSizeLimitMB=64", "-s3.port.iceberg=0"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    running_proxy.target_port = ports["s3.port"]
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("w") as log:
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
            patch.delenv(name, raising=False)
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{running_proxy.server_port}",
            "AWS_ACCESS_KEY_ID": "made",
            "AWS_SECRET_ACCESS_KEY": "up",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "2",  # So that the client soon gives up on a server that keeps failing.
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", ports["s3.port"])) == 0:
                        break
                assert process.poll() is None, (folder / "log").read_text()[-2000:]
                time.sleep(0.1)
            s3fs.S3FileSystem().mkdir("bucket")
            yield "s3://bucket"
        finally:
            process.kill()
            process.wait()


def test_ingest_compute_sql_and_report_work_on_s3(server, model, clean, tmp_path):
    url = f"{server}/a lake/model=x [1]"
    lakes.build(url, model)
    lakes.assert_same_tables(url, clean)
    assert api.report(url, family="period-2") == f"{url}/report.html"
    assert set(Lake(url).storage.names("")) - {"checkpoints"} == {
        "catalog",
        "lake.head",
        "lake.json",
        "report.html",
        "tables",
        "tensors",
    }
    assert api.merge(tmp_path, url).keys == 12
    api.prune(url, family="period-2")
    api.compact(url, now=True)
    assert api.sql(url, "from diagnostics").height == 12
    assert (api.verify(url).problems, api.status(url).leftover_bytes) == ((), 0)
    storage = Lake(url).storage
    storage.write(file := min(storage.files("tables/diagnostics")), b"rubbish")
    with pytest.raises(DamageError, match=Path(file).name):
        api.sql(url, "from diagnostics")


def test_heads_and_edits_work_on_s3(server, model, edited):
    lakes.build(url := f"{server}/edited", model, heads="full")
    api.intervene(url, **lakes.EDITS)
    assert_frame_equal(lakes.effects(url), lakes.effects(edited), abs_tol=1e-5)
    key = ("tiny", "logistic-3.9", 1, 24, 2)
    mean = sum(Lake(url).attention(*key, head=head) for head in range(1, 5)) / 4
    assert mean == pytest.approx(Lake(edited).attention(*key), abs=1e-6)


def test_only_one_writer_creates_a_record(server):
    storage = Lake.create(f"{server}/race").storage
    assert [storage.create("record", data) for data in (b"first", b"second")] == [True, False]
    assert storage.read("record") == b"first"


def test_a_write_that_collides_with_another_in_flight_is_tried_again(server, monkeypatch):
    storage = Lake.create(f"{server}/collision").storage
    call, refusals = AioBaseClient._make_api_call, [None, None]

    async def colliding(client, operation, arguments):
        if operation == "PutObject" and refusals:
            refusals.pop()
            error = {"Code": "ConditionalRequestConflict", "Message": "A conflicting operation occurred."}
            raise ClientError({"Error": error, "ResponseMetadata": {"HTTPStatusCode": 409}}, operation)
        return await call(client, operation, arguments)

    monkeypatch.setattr(AioBaseClient, "_make_api_call", colliding)
    assert (storage.create("record", b"ours"), storage.read("record"), refusals) == (True, b"ours", [])


def test_an_empty_folder_made_in_a_console_can_become_a_lake(server, monkeypatch):
    s3fs.S3FileSystem().call_s3("put_object", Bucket="bucket", Key="made by hand/", Body=b"")
    call = AioBaseClient._make_api_call

    async def as_aws_lists(client, operation, arguments):
        answer = await call(client, operation, arguments)
        if (
            operation == "ListObjectsV2"
            and arguments["Prefix"] == "made by hand/"
            and not answer.get("Contents")
        ):
            answer["Contents"] = [{"Key": "made by hand/", "Size": 0}]
        return answer

    monkeypatch.setattr(AioBaseClient, "_make_api_call", as_aws_lists)
    assert api.status(Lake.create(f"{server}/made by hand")).keys == 0


def test_a_cluster_that_loses_a_worker_gives_the_same_tables_on_s3(server, model, clean):
    lakes.build_on_cluster(f"{server}/cluster", model)
    lakes.assert_same_tables(f"{server}/cluster", clean)


def test_a_missing_lake_or_bucket_is_explained(server, model):
    with pytest.raises(AttnlakeError, match="There is no lake"):
        api.status(f"{server}/typo")
    with pytest.raises(AttnlakeError, match="bucket"):
        lakes.build("s3://no-such-bucket/lake", model)


@pytest.mark.parametrize("fault", ["500 once", "500 always", "dropped once"])
def test_a_commit_that_lands_counts_whatever_the_answer(server, proxy, clean, fault):
    url, seen = f"{server}/{fault}", set()

    def losing_answers(request):
        answer = request.forward()
        if not request.is_conditional_write or (request.body in seen and "once" in fault):
            return answer
        seen.add(request.body)
        return refusal(500, "InternalError") if "500" in fault else None

    proxy.answer = losing_answers
    assert api.merge(url, clean).keys == 12
    assert (api.verify(url).problems, api.status(url).leftover_bytes) == ((), 0)
    lakes.assert_same_tables(url, clean)


def test_a_write_that_lands_counts_though_no_answer_ever_comes(server, proxy):
    storage = Lake.create(f"{server}/unanswered").storage

    def silent(request):
        answer = request.forward()
        return None if request.is_conditional_write else answer

    proxy.answer = silent
    assert (storage.create("record", b"ours"), storage.read("record")) == (True, b"ours")


def test_a_write_that_is_answered_with_a_500_and_did_not_land_does_not_count(server, proxy):
    storage = Lake.create(f"{server}/lost").storage
    storage.create("taken", b"theirs")
    proxy.answer = lambda request: (
        refusal(500, "InternalError") if request.is_conditional_write else request.forward()
    )
    assert (storage.create("taken", b"ours"), storage.read("taken")) == (False, b"theirs")
    with pytest.raises(OSError, match="The proxy says no"):
        storage.create("free", b"ours")


@pytest.fixture(scope="module")
def merged(server, clean):
    api.merge(url := f"{server}/merged", clean)
    return url


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (400, "ExpiredToken", "credentials have expired. Renew"),
        (400, "TokenRefreshRequired", "credentials have expired. Renew"),
        (400, "InvalidToken", "rejects the credentials.*AWS_SESSION_TOKEN"),
        (403, "InvalidAccessKeyId", "rejects the credentials.*AWS_ACCESS_KEY_ID"),
        (403, "RequestTimeTooSkewed", "clock is wrong"),
    ],
)
def test_every_operation_names_a_fault_in_the_credentials(merged, proxy, status, code, message):
    storage = Lake(merged).storage
    proxy.answer = lambda request: refusal(status, code)
    for operation in (
        lambda: Lake(merged),
        lambda: storage.write("file", b""),
        lambda: storage.create("file", b""),
        lambda: storage.names("tables"),
        lambda: storage.files("tables"),
        lambda: storage.remove("file"),
    ):
        with pytest.raises(AttnlakeError, match=message):
            operation()


def expiring_at(method, part):
    """Return a proxy's `answer`, under which the token expires at the first such request."""
    expired = threading.Event()

    def answer(request):
        if request.method == method and part in request.path:
            expired.set()
        return refusal(400, "ExpiredToken") if expired.is_set() else request.forward()

    return answer


def test_a_token_that_expires_while_zarr_reads_is_not_taken_for_damage(merged, proxy, cli):
    proxy.answer = expiring_at("GET", "attention/c.")
    result = cli("verify", "--repair", "--lake", merged)
    assert (result.exit_code, "credentials have expired" in result.stderr) == (1, True)
    assert "Check the path" not in result.stderr
    proxy.mend()
    assert Lake(merged).attention("tiny", "period-2", 0, 10, 1).shape == (10, 10)


def test_a_token_that_expires_while_zarr_writes_is_named_and_the_job_resumes(server, proxy, model, clean):
    proxy.answer = expiring_at("PUT", "hidden/zarr.json")
    with pytest.raises(AttnlakeError, match="credentials have expired"):
        lakes.build(url := f"{server}/resumed", model)
    proxy.mend()
    lakes.build(url, model)
    lakes.assert_same_tables(url, clean)


def test_a_token_that_expires_while_duckdb_reads_is_named(merged, proxy, monkeypatch):
    monkeypatch.setattr("attnlake.store.files.table_filesystem._SMALL_FILE", 0)
    with api.snapshot(merged) as snapshot:
        snapshot.prepare("from diagnostics")
        proxy.answer = expiring_at("GET", "")
        with pytest.raises(AttnlakeError, match="credentials have expired"):
            snapshot.sql("from diagnostics")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "rejects the credentials (SignatureDoesNotMatch)"),
        ({"AWS_CREDENTIAL_EXPIRATION": "2020-01-01T00:00:00Z"}, "credentials have expired"),
        ({"AWS_SECRET_ACCESS_KEY": ""}, "Partial credentials"),
    ],
)
def test_credentials_that_are_wrong_from_the_start_are_named(merged, settings, message):
    command = [sys.executable, "-c", "from attnlake.cli import main; main()", "status", "--lake", merged]
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert (result.returncode, message in result.stderr.splitlines()[-1]) == (1, True)


def test_a_report_of_a_read_only_bucket_goes_to_the_current_folder(merged, proxy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    proxy.answer = lambda request: (
        request.forward() if request.method in ("GET", "HEAD") else refusal(403, "AccessDenied")
    )
    assert api.report(merged, family="period-2") == str(tmp_path / "report.html")


@pytest.mark.parametrize("fault", ["ignores", "rejects"])
def test_no_lake_is_made_on_a_server_without_conditional_writes(server, proxy, clean, fault):
    def unconditional(request):
        if request.is_conditional_write and fault == "rejects":
            return refusal(501, "NotImplemented")
        if request.is_conditional_write:
            # The header is signed, so it cannot be dropped. Without the old object it has no effect.
            s3fs.S3FileSystem().rm_file(request.path)
        return request.forward()

    proxy.answer = unconditional
    with pytest.raises(AttnlakeError, match=r"No lake was made.*If-None-Match"):
        api.merge(f"{server}/{fault}", clean)
    assert s3fs.S3FileSystem().find(f"{server}/{fault}") == []


def test_the_server_is_tested_only_when_a_lake_is_made(server, proxy, clean):
    Lake.create(url := f"{server}/once")
    written = []

    def noting(request):
        if request.is_conditional_write:
            written.append(request.path.split("/")[3])
        return request.forward()

    proxy.answer = noting
    api.merge(url, clean)
    assert set(written) == {"catalog"}
