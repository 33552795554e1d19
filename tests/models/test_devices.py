import pytest
import torch

from tapecast import Forecaster, InputError, simulate_bars
from tapecast.models.torch import devices


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine where no kernel runs on a GPU")
def test_a_gpu_that_runs_no_kernel_is_not_taken(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_gpu_fault", devices._gpu_fault.__wrapped__)
    assert devices.torch_device("auto").type == "cpu"
    with pytest.raises(InputError, match="--device cpu"):
        devices.torch_device("cuda")


@pytest.mark.parametrize("precision", ["ieee", "tf32", "bf16"])
def test_the_callers_precision_changes_no_forecast_and_is_kept(monkeypatch, precision):
    def forecasts():
        settings = {"steps": 3, "members": 1, "calibrate": False}
        return Forecaster("a-bilstm", settings=settings).fit(market).predict(market)["forecast"].to_list()

    market = simulate_bars(stocks=3, days=120).market
    expected = forecasts()
    monkeypatch.setattr(torch.backends, "fp32_precision", precision)
    assert forecasts() == expected
    assert torch.backends.mkldnn.matmul.fp32_precision == precision


def test_too_large_a_tensor_is_a_memory_error():
    with pytest.raises(MemoryError), devices.fixed_threads(1):
        torch.empty(2**55)
