"""A chat template that prints the date gives the same tokens on any day."""

from datetime import date

import pytest

import tiny
from attnlake import api
from attnlake.store import Lake
from attnlake.store.definitions.records import Change


@pytest.fixture
def dated(tmp_path):
    template = "{{ strftime_now('%Y %m %d') }}" + tiny.CHAT_TEMPLATE
    return {"model": tiny.model(), "tokenizer": tiny.chat_tokenizer(template=template), "label": "m"}


def text_read(lake, family):
    return "".join(api.sql(lake, f"select text from nodes where family = '{family}' order by node")["text"])


def test_the_date_is_fixed_and_kept_with_the_model(tmp_path, dated):
    api.ingest(tmp_path, prompt="the cat", chat=True, name="a", **dated)
    assert text_read(tmp_path, "a").startswith("2024 07 26")
    assert api.sql(tmp_path, "select chat_date from models").item() == date(2024, 7, 26)


def test_a_name_that_was_given_real_dates_goes_on_with_that_of_its_first_prompt(tmp_path, dated):
    api.ingest(tmp_path, prompt="the cat", chat=True, name="a", **dated)
    catalog = Lake(tmp_path).catalog()
    [capture], undated = catalog.captures, catalog.models["m"].model_copy(update={"chat_date": None})
    provenance = capture.provenance.model_copy(update={"time": "2025-03-04T10:00:00+00:00"})
    earlier = capture.model_copy(update={"provenance": provenance})
    Lake(tmp_path).commit(lambda _: Change(drop=(undated,), put=(undated, earlier)))
    api.ingest(tmp_path, prompt="the dog", chat=True, name="b", **dated)
    assert text_read(tmp_path, "b").startswith("2025 03 04")
