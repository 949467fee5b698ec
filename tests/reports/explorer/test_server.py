"""The explorer's guards and files, tried without a browser."""

import html
import http.client
import io
import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal

import lakes
from attnlake import api
from attnlake.reports.explorer import prompt_plot, typed_query
from attnlake.store import AttnlakeError, Lake
from tiers import slow_after

PAGES = [
    "",
    "prompts",
    "heads?layer=1&head=1",
    "sql?query=from+results",
    "prompts.svg",
    "sql.csv?query=from+keys",
]
KEY = {"model": "first", "family": "lorenz", "realization": 0, "n": 20}


def get(url, page="", headers=None, /, method="GET", **settings):
    address = urlsplit(url)
    connection = http.client.HTTPConnection("127.0.0.1", address.port, timeout=60)
    try:
        path = address.path + page + (f"?{urlencode(settings, doseq=True)}" if settings else "")
        connection.request(method, path, headers=headers or {})
        response = connection.getresponse()
        response.body = response.read()
        return response
    finally:
        connection.close()


def refusal(url, page, /, **settings):
    response = get(url, page, **settings)
    assert response.status == 400
    return html.unescape(re.search(r'role="alert">([^<]+)<', response.body.decode())[1])


def rows(url, query, **settings):
    return json.loads(get(url, "sql.json", query=query, **settings).body)


def drawn(url, page, **settings):
    """Return the rows inside a page's chart."""
    spec = re.search(
        r'<script type="application/json">(.*?)</script>', get(url, page, **settings).body.decode()
    )
    (data,) = json.loads(spec[1])["datasets"].values()
    return pl.DataFrame(json.loads(data))


@pytest.mark.parametrize("page", [*PAGES, "vega.js", "commits", f"inspect?{urlencode(KEY)}"])
def test_every_address_needs_the_token_and_the_explorers_own_host_and_origin(explorer, page):
    origin, token = explorer.url.rstrip("/").rsplit("/", 1)
    assert get(explorer.url, page).status == 200
    for wrong in (origin, f"{origin}/{token[:-1]}", f"{origin}/{token}x", f"{origin}/%C3%A9"):
        assert get(f"{wrong}/", page).status == 403
    for headers in (
        {"Host": "example.org"},
        {"Host": "127.0.0.1.example.org"},
        {"Origin": "http://example.org"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ):
        assert get(explorer.url, page, headers).status == 403
    assert get(explorer.url, page, method="POST").status == 405


def test_a_tunnel_may_have_another_port_and_the_token_is_not_passed_on(explorer):
    response = get(explorer.url, headers={"Host": "localhost:9", "Origin": "http://localhost:9"})
    assert (response.status, response.getheader("Referrer-Policy")) == (200, "no-referrer")
    assert "default-src 'none'" in response.getheader("Content-Security-Policy")


def test_the_browser_is_given_a_link_that_works_once_and_not_the_token(explorer, monkeypatch):
    opened = []
    monkeypatch.setattr("webbrowser.open", opened.append)
    explorer.open_in_browser()
    while not opened:
        time.sleep(0.01)
    assert urlsplit(explorer.url).path.strip("/") not in opened[0]
    assert get(opened[0]).getheader("Location") == urlsplit(explorer.url).path
    assert get(opened[0]).status == 403


def test_a_typed_query_reads_no_other_file_and_changes_nothing(explorer, explored, tmp_path):
    (secret := tmp_path / "secret.csv").write_text("a\nhidden\n")
    table = next((explored / "tables").rglob("*.parquet")).relative_to(explored).as_posix()
    before, count = lakes.contents(explored), rows(explorer.url, "select count(*) from results")
    for query in (
        f"from read_text('{secret}')",
        f"from '{secret}'",
        f"from glob('{tmp_path}/*')",
        f"from read_text('attnlake://tables/../../{secret}')",
        "from read_text('attnlake://lake.json')",
        f"copy (select 1) to '{tmp_path}/written.csv'",
        f"explain analyze copy (select 1) to '{tmp_path}/written.csv'",
        f"explain analyze copy (select 1) to 'attnlake://{table}'",
        f"from enable_logging(storage = 'file', storage_path = '{tmp_path}/logs')",
        f"attach '{tmp_path}/new.duckdb'",
        "load httpfs",
        "set enable_external_access = true",
        "drop view results",
        "create or replace view results as select 1",
        "commit; delete from stored.keys",
        "from self",
    ):
        assert "hidden" not in refusal(explorer.url, "sql", query=query)
    assert rows(explorer.url, "create temp table results as select 1 as a; from results") == [{"a": 1}]
    assert rows(explorer.url, "select count(*) from results") == count
    assert (list(tmp_path.iterdir()), lakes.contents(explored)) == ([secret], before)


def test_a_query_is_stopped_by_time_and_by_memory_and_the_next_one_runs(explored):
    with api.explore(explored, browser=False, time_limit=6, memory_limit=0.6) as limited:
        # DuckDB's own limits do not stop the making of one huge value.
        assert "--memory-limit" in refusal(limited.url, "sql", query="select len(range(100000000))")
        assert "after 6 s" in refusal(
            limited.url, "sql", query="select max(range) from range(10000000000000)"
        )
        assert rows(limited.url, "select 1 as one") == [{"one": 1}]


def test_a_long_result_is_cut_only_in_the_table_and_says_so(explorer, monkeypatch):
    assert "The first 200 rows" in get(explorer.url, "sql", query="from range(10000000000)").body.decode()
    assert "at most 10,000 rows" in refusal(
        explorer.url, "sql", query="from range(10001)", x="range", y="range"
    )
    monkeypatch.setattr(typed_query, "DOWNLOAD_ROWS", 300)
    assert len(rows(explorer.url, "from range(300)")) == 300
    assert "over 300 rows" in refusal(explorer.url, "sql.csv", query="from range(301)")


def test_downloads_are_what_the_sql_command_writes(explorer, explored):
    query = "select '=1+1' as formula, * from results"
    for form in ("csv", "json"):
        api.export(explored, query, file := io.BytesIO(), format=form)
        assert get(explorer.url, f"sql.{form}", query=query).body == file.getvalue()
    saved = pl.read_parquet(get(explorer.url, "sql.parquet", query=query).body)
    assert_frame_equal(saved, api.sql(explored, query))
    assert rows(explorer.url, "pivot keys on family using count(*) group by model")[0]["pairs:bad"] in (2, 60)


@pytest.mark.parametrize(
    ("page", "start"),
    slow_after(1, [("heads.png", b"\x89PNG"), ("prompts.pdf", b"%PDF"), ("sql.svg", b"<svg")]),
)
def test_charts_are_saved_as_pictures(explorer, page, start):
    assert get(explorer.url, page, query="from results", x="n", y="hfer").body.startswith(start)


@pytest.mark.parametrize(
    ("page", "settings", "message"),
    [
        ("sql", {"query": "selec 1"}, "syntax error"),
        ("sql", {"query": "from result"}, 'Did you mean "results"?'),
        ("prompts", {"x": "hfre"}, "hfer"),
        ("prompts", {"at least:hfer": "0 or true"}, "is not one"),
        ("prompts", {"x_from": "1; select 1", "x_to": "2"}, "is not one"),
        ("prompts", {"at most:family": "1"}, "holds text"),
        ("prompts", {"sort": "n; select 1"}, "No prompt has a value"),
        ("prompts", {"x": "text"}, "different values"),
        ("prompts", {"page": "-1"}, "whole number"),
        ("prompt", {"model": "first"}, "no whole key"),
        ("prompt", KEY | {"family": "lorentz"}, "lorenz"),
        ("inspect", KEY | {"layer": 9}, "was not captured"),
        ("inspect-head", KEY | {"layer": 1, "head": 9}, "head"),
    ],
)
def test_a_wrong_setting_is_explained(explorer, page, settings, message):
    assert message in refusal(explorer.url, page, **settings)


def test_bars_count_each_prompt_once_and_agree_with_their_filters_at_round_edges(explorer, explored):
    bars = drawn(explorer.url, "prompts", x="size", y="", color="")
    sizes = api.sql(explored, "select size from results where size is not null")["size"]
    assert bars["prompts"].sum() == len(sizes)
    assert bars["prompts"].to_list() == [
        sizes.is_between(*ends, "left").sum() for ends in bars["low", "high"].rows()
    ]


def test_a_thinned_plot_counts_every_prompt_and_draws_real_ones(explorer, explored, monkeypatch):
    monkeypatch.setattr(prompt_plot, "_MOST_POINTS", 50)
    points = drawn(explorer.url, "prompts", x="n", y="hfer", color="family")
    every = api.sql(explored, "select model, family, realization, n, hfer from results")
    assert (points["prompts"].sum(), points.height < every.height / 2) == (every.height, True)
    found = points.join(every, on=["model", "family", "realization", "n"])
    assert found["y"].to_list() == pytest.approx(found["hfer"].to_list(), rel=1e-12)
    assert (found.height, found.filter(n=300)["prompts"].to_list()) == (points.height, [1])


def test_a_map_of_heads_never_averages_lengths_and_offers_the_users_own_tables(own_lake):
    api.map_layers(
        own_lake, "top", lambda attention, _: {"first": attention[-1, 0]}, heads=True, family="lorenz"
    )
    with api.explore(own_lake, browser=False) as running:
        for view, measure in (("head_stats", "entropy"), ('user_tables."top"', "first")):
            chosen = {"family": "lorenz", "n": 300, "view": view, "measure": measure}
            cells = drawn(running.url, "heads", model="first", **chosen).row(0, named=True)
            query = f"select {measure} from {view} where family = 'lorenz' and n = 300 order by layer, head"
            assert cells["mean"] == pytest.approx(api.sql(own_lake, query)[measure].to_list(), rel=1e-4)


def test_a_typed_query_of_pending_rows_is_refused_unless_asked(lake, model):
    api.ingest(lake, model=model, family="lorenz", realizations=1, lengths=20)
    with api.explore(lake, browser=False) as running:
        assert "Use the rows so far" in refusal(running.url, "sql", query="from diagnostics")
        assert len(rows(running.url, "from diagnostics", partial="on")) == len(
            api.sql(lake, "from diagnostics", partial=True)
        )
        assert b"1 key is pending" in get(running.url, "prompts").body
        assert b"1 of lorenz" in get(running.url).body


def test_an_open_page_survives_the_deletion_of_its_moments_files(own_lake):
    with api.explore(own_lake, browser=False) as running:
        api.prune(own_lake, family="lorenz", remove=True)
        api.compact(own_lake, now=True)
        assert get(running.url, "heads", {"X-Explorer": "open page"}).status == 200


def test_an_empty_lake_and_an_old_one_open(tmp_path):
    with api.explore(Lake.create(tmp_path / "empty"), browser=False) as running:
        assert b"attnlake run" in get(running.url).body
        assert "no prompts yet" in refusal(running.url, "prompts")
        assert "--heads stats" in refusal(running.url, "heads")
    before = lakes.contents(old := lakes.old(tmp_path / "old"))
    with api.explore(old, browser=False) as running:
        assert [get(running.url, page).status for page in ("", "prompts")] == [200, 200]
    assert lakes.contents(old) == before


def test_a_port_in_use_is_explained(explorer, explored):
    with pytest.raises(AttnlakeError, match="Give another --port"):
        api.explore(explored, browser=False, port=urlsplit(explorer.url).port)


def test_the_command_serves_a_read_only_lake_on_loopback_without_torch_until_ctrl_c(own_lake):
    (own_lake / "lake.duckdb").unlink()
    before = lakes.contents(own_lake)
    subprocess.run(["chmod", "-R", "a-w", own_lake], check=True)
    cli = Path(__file__).parents[3] / "cli.py"
    command = [sys.executable, cli, "explore", "--no-browser", "--port", "0", "--lake", own_lake]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url, server = process.stdout.readline().strip(), psutil.Process(process.pid)
            layer = f"inspect-layer?{urlencode(KEY)}&layer=1"
            assert {get(url, page).status for page in (*PAGES, layer)} == {200}
            family = [server, *server.children()]
            listening = [each.laddr.ip for each in server.net_connections() if each.status == "LISTEN"]
            assert listening == ["127.0.0.1"]
            assert not [m.path for each in family for m in each.memory_maps() if "libtorch" in m.path]
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=30), process.returncode) == (("", ""), 0)
    assert not any(each.is_running() for each in family)
    assert lakes.contents(own_lake) == before
    subprocess.run(["chmod", "-R", "u+w", own_lake], check=True)
