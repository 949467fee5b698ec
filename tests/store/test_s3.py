"""A lake on a real S3 server: SeaweedFS, on loopback, with made-up keys."""

import json
import socket
import subprocess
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

SERVICES = [f"{name}.port{kind}" for name in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


@pytest.fixture(scope="module")
def server(tmp_path_factory, program):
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
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("w") as log:
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
            patch.delenv(name, raising=False)
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": "made",
            "AWS_SECRET_ACCESS_KEY": "up",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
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


@pytest.mark.database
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
