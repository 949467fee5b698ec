"""Work that is shared among threads gives what one thread gives."""

import itertools
import threading
import time

import numpy as np
import pytest
import torch

import lakes
import tiny
from attnlake import api
from attnlake.ingest.model import attention, cpu
from attnlake.store import Lake
from attnlake.store.files import group_writer
from tiers import slow_after


@pytest.fixture
def two_cores():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.skipif(not torch.backends.openmp.is_available(), reason="Threads share one setting")
def test_each_block_is_worked_once_on_one_core_and_torch_keeps_its_setting(two_cores):
    seen = []
    cpu.in_blocks(lambda *block: seen.append((*block, torch.get_num_threads())), 11, 2, side_by_side=True)
    assert sorted(seen) == [(0, 2, 1), (2, 4, 1), (4, 6, 1), (6, 8, 1), (8, 10, 1), (10, 11, 1)]
    later = threading.Thread(target=lambda: seen.append(torch.get_num_threads()))
    later.start()
    later.join()
    assert (torch.get_num_threads(), seen[-1]) == (2, 2)


@pytest.mark.slow
@pytest.mark.parametrize(("pool", "is_inference"), [("last", False), ("mean", False), ("last", True)])
@pytest.mark.parametrize("kind", slow_after(1, ["llama", "mistral", "gemma2", "gpt_oss", "bloom"]))
def test_blocks_side_by_side_give_the_slow_attention(
    tmp_path, monkeypatch, two_cores, kind, pool, is_inference
):
    monkeypatch.setattr(attention, "block_rows", lambda *_, **__: 4)
    model, tokenizer = tiny.model(kind), tiny.tokenizer()
    options = {"family": "logistic-3.9", "realizations": 1, "lengths": 30, "bos": "always", "pool": pool}
    with torch.inference_mode(is_inference):
        api.ingest(tmp_path, model=model, tokenizer=tokenizer, label="m", heads="stats", **options)
    api.compute(tmp_path)
    states = api.sql(tmp_path, "select state from states order by t")["state"]
    slow = tiny.slow_layers(model, tiny.token_groups(tokenizer, states, 30), pool=pool)
    ginis = dict(api.sql(tmp_path, "select layer, gini from layer_baselines").iter_rows())
    assert ginis.keys() == slow.keys()
    for number, gini in ginis.items():
        found = Lake(tmp_path).attention("m", "logistic-3.9", 0, 30, number)
        np.testing.assert_allclose(found, slow[number]["attention"], atol=1e-5)
        assert gini == pytest.approx(slow[number]["gini"], abs=1e-5)
    assert api.sql(tmp_path, "select attention_path = 'fast' from captures").item() == (kind != "bloom")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("rows", [1, 40])
def test_a_product_widened_in_pieces_is_the_float32_one_rounded_once(monkeypatch, dtype, rows):
    monkeypatch.setattr(cpu, "_WIDENED_AT_ONCE", 3 * 16)
    torch.manual_seed(0)
    x, weight, bias = (torch.randint(-90, 90, shape).to(dtype) for shape in ((1, rows, 16), (8, 16), (8,)))
    exact = torch.nn.functional.linear(x.double(), weight.double(), bias.double())
    assert torch.equal(cpu.widened_linear(x, weight, bias), exact.to(dtype))


def test_a_weight_of_a_class_of_its_own_multiplies_in_its_own_way():
    class Doubling(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), options=None):
            result = super().__torch_function__(function, types, arguments, options)
            return 2 * result if function is torch.nn.functional.linear else result

    with cpu.Linears():
        product = torch.nn.functional.linear(torch.ones(40, 3), torch.ones(2, 3).as_subclass(Doubling))
    assert product.unique().tolist() == [6]


def test_layers_that_are_written_out_of_order_land_in_their_places(tmp_path, model, clean, monkeypatch):
    delays, slab_of = itertools.cycle([0.1, 0, 0.05, 0]), group_writer._slab_of

    def late(*arguments):
        time.sleep(next(delays))
        return slab_of(*arguments)

    def with_four(*arguments, writer=group_writer.GroupWriter):
        return writer(*arguments[:-1], threads=4)

    monkeypatch.setattr(group_writer, "_slab_of", late)
    monkeypatch.setattr("attnlake.ingest.capture.run.GroupWriter", with_four)
    monkeypatch.setattr(group_writer, "_CHUNK_BYTES", 5000)
    monkeypatch.setattr(group_writer, "_SHARD_BYTES", 10000)
    lakes.build(tmp_path, model)
    lakes.assert_same_tables(tmp_path, clean)
    assert api.verify(tmp_path).problems == ()
