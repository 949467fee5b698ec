import pytest
import torch

import tiny
from attnlake import api
from attnlake.compute.spectral import spectra
from attnlake.ingest.forecast import forecaster
from attnlake.ingest.model import attention


def failures(**options):
    return [line.topic for line in api.check(**options).lines if line.passed is False]


def test_a_sound_model_passes_and_no_lake_is_made(tmp_path, model, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli("check", "--model", model, "--device", "cpu")
    topics = [line.split()[0] for line in result.stdout.splitlines()[:9]]
    assert topics == "model path attention diagnostics prefixes forecasts lead tokens speed".split()
    assert (result.exit_code, "FAILED" in result.stdout, list(tmp_path.iterdir())) == (0, False, [])
    assert "3 a number" in result.stdout


def test_a_failed_lead_fails_the_check(tmp_path, cli):
    late = tiny.save(tmp_path, made=tiny.late_sink())
    result = cli("check", "--model", late, "--bos", "always")
    assert (result.exit_code, "Try --bos auto" in result.stdout) == (1, True)
    assert (failures(model=late, bos="always"), failures(model=late)) == (["lead"], [])


def test_a_kernel_that_goes_wrong_beyond_the_probe_is_found(model, monkeypatch):
    stock = attention.FastPathHeads.__init__

    def wrong(self, query, *others):
        stock(self, query * (1.2 if query.shape[2] > 150 else 1), *others)

    monkeypatch.setattr(attention.FastPathHeads, "__init__", wrong)
    assert failures(model=model) == ["attention", "prefixes"]


def test_an_eigensolver_that_goes_wrong_is_found(model, monkeypatch):
    stock = spectra.low_spectrum
    monkeypatch.setattr(spectra, "low_spectrum", lambda weights: 1.01 * stock(weights))
    assert failures(model=model) == ["diagnostics"]


def test_a_forecast_method_that_goes_wrong_on_the_whole_tree_is_found(model, monkeypatch):
    stock = forecaster.on_one_cache

    def on_one_cache(network, ids, contexts, prefixes):
        return (rows.roll(int(len(prefixes) > 100), 0) for rows in stock(network, ids, contexts, prefixes))

    monkeypatch.setattr(forecaster, "on_one_cache", on_one_cache)
    assert failures(model=model) == ["forecasts"]


def test_rounding_that_matters_is_found_in_16_bits(tmp_path):
    model = tiny.model("gpt_neox", initializer_range=0.05)
    assert failures(model=tiny.save(tmp_path / "mild", made=model), dtype="bfloat16") == []
    with torch.no_grad():  # Large keys that differ little, as Pythia has.
        projection = model.gpt_neox.layers[0].attention.query_key_value
        projection.bias.view(4, 3, 8)[:, :2, 7] = 1000
        projection.weight.view(4, 3, 8, 32)[:, 1, 7] *= 0.1
    assert "attention" in failures(model=tiny.save(tmp_path / "sharp", made=model), dtype="bfloat16")


@pytest.mark.parametrize("style", ["three", "spanning"])
def test_a_headless_model_or_a_tokenizer_unfit_for_numbers_is_checked_as_far_as_it_goes(style):
    model = tiny.model().model if style == "three" else tiny.model()
    result = api.check(model=model, tokenizer=tiny.tokenizer(style), label="m")
    assert (result.passed, "not available" in str(result)) == (True, True)
