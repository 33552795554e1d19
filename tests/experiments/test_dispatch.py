import os
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.ensemble import ExtraTreesRegressor

from tapecast import Forecaster, InputError, evaluate, parallel, simulate_bars
from tapecast.models.registry import MODELS
from tapecast.models.scikit import regressor_model
from tests.experiments.own_models import FRAGILE, Fragile

MARKET = simulate_bars(stocks=3, days=150).market
SMALL = {"crossflow.steps": 3, "crossflow.members": 1, "ridge.pooling": "each", "ridge.members": 1}
LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def run(kills="", **where):
    def as_in_a_notebook(settings, shape):  # workers cannot import it
        return Fragile(settings, shape)

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(MODELS, "fragile", replace(FRAGILE, prototype=as_in_a_notebook))
        settings = SMALL | {"kills": str(kills), "spares": os.getpid()}
        return evaluate(
            MARKET, "ridge,fragile,crossflow", refit_every=25, seeds=2, settings=settings, **where
        )


@pytest.fixture(scope="module")
def serial():
    return run()


@pytest.fixture
def one_kill(tmp_path):
    (tmp_path / "kills").mkdir()
    (tmp_path / "kills" / "first").touch()
    return tmp_path / "kills"


@pytest.fixture
def cluster(tmp_path):
    """A scheduler's address, and its two workers' processes."""
    distributed = pytest.importorskip("distributed")
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(paths),
        "DASK_TEMPORARY_DIRECTORY": str(tmp_path),
    }
    file, processes = tmp_path / "scheduler.json", []

    def start(*words):
        command = [sys.executable, "-m", "dask", *words, *LOCAL, "--scheduler-file", file]
        processes.append(subprocess.Popen(command, env=environment, cwd=tmp_path))

    try:
        start("scheduler", "--port", "0")
        for _ in range(2):
            start("worker", "--no-nanny", "--nthreads", "2")  # jobs must not disturb each other's seeds
        with distributed.Client(scheduler_file=str(file), timeout=300, set_as_default=False) as client:
            address = client.scheduler.address
            client.wait_for_workers(2, timeout=300)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def assert_same_run(found, expected):
    assert_frame_equal(found.forecasts, expected.forecasts, check_exact=True)
    assert (found.metrics, found.details) == (expected.metrics, expected.details)


def test_two_processes_give_the_serial_members_and_jobs_though_one_is_killed(serial, one_kill, monkeypatch):
    """In one test, since workers take seconds to start."""
    monkeypatch.setitem(MODELS, "forest", regressor_model("forest", ExtraTreesRegressor(3, max_depth=3)))
    models = {"crossflow": {"steps": 3}, "lightgbm": {"rounds": 5}, "ridge": {}, "forest": {}}

    def forecasts():
        fitted = (Forecaster(name, settings=models[name] | {"members": 2}).fit(MARKET) for name in models)
        return pl.concat(model.predict(MARKET, all=True) for model in fitted)

    expected = forecasts()
    with parallel.cores(2):
        assert_frame_equal(forecasts(), expected, check_exact=True)
        assert_same_run(run(one_kill), serial)
    assert not any(one_kill.iterdir())


def test_a_cluster_gives_the_serial_forecasts_though_a_worker_is_killed(
    serial, one_kill, cluster, monkeypatch
):
    address, workers = cluster
    assert_same_run(run(one_kill, cluster=address), serial)
    assert sorted(worker.poll() or 0 for worker in workers) == [-9, 0]

    monkeypatch.setattr("tapecast.parallel.code_digest", lambda *_: "another version")
    with pytest.raises(OSError, match="A worker has another version"):
        evaluate(MARKET, "ridge", cluster=address)


def test_a_model_that_cannot_travel_is_refused(monkeypatch):
    monkeypatch.setitem(MODELS, "fragile", replace(FRAGILE, variants={"x": {"lock": threading.Lock()}}))
    with pytest.raises(InputError, match="model cannot be sent to another process"):
        evaluate(MARKET, "fragile", cluster="nowhere")


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"jobs": 0}, "--jobs must be from 1"),
        ({"jobs": 2, "cluster": "127.0.0.1:1"}, "Give one of them"),
        ({"cluster": "nonsense://"}, "not the address of a running Dask scheduler"),
    ],
)
def test_mistakes_are_named(where, message):
    with pytest.raises(InputError, match=message):
        evaluate(MARKET, "ridge", **where)


def test_a_missing_dask_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r'pip install "dask\[distributed\]"'):
        evaluate(MARKET, "ridge", cluster="127.0.0.1:1")


def test_a_regressor_resumes_until_its_parameters_change(monkeypatch, tmp_path):
    def kept_jobs(depth):
        monkeypatch.setitem(
            MODELS, "forest", regressor_model("forest", ExtraTreesRegressor(3, max_depth=depth))
        )
        evaluate(MARKET, "forest", settings={"members": 1}, explain=False, resume=tmp_path)
        return len(list(tmp_path.glob("jobs/*")))

    assert [kept_jobs(depth) for depth in (2, 2, 3)] == [1, 1, 2]


def test_a_cluster_gets_the_device_as_it_was_named(monkeypatch):
    def sent(address, function, market, todo, scratch):
        raise OSError({job.options.device for _, job in todo})

    monkeypatch.setattr("tapecast.experiments.dispatch.completed_on", sent)
    with pytest.raises(OSError, match=r"^\{'cuda'\}$"):
        evaluate(MARKET, "crossflow", device="cuda", cluster="nowhere")
