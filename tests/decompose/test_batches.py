import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tapecast.decompose.empirical import run_batch
from tapecast.parallel import usable_cores


def test_only_the_windows_that_turn_are_sifted():
    windows = np.array([[1.0, 1, 1], [1, 3, 2], [1, 2, 2], [1, 3, 2], [2, 1, 3]])
    seen = []

    def fill(batch, rows, out, work):
        seen.extend(rows)
        out[rows, 0] = rows[:, None]

    out = run_batch(fill, windows, modes=1, trials=1, threads=1)
    assert seen == [1, 3, 4]
    assert_array_equal(out[:, 0, 0], [0, 1, 0, 3, 4])


def test_a_large_batch_runs_on_two_threads_at_once():
    meeting = threading.Barrier(2, timeout=10)  # Raises unless both tasks are running.
    windows = np.random.default_rng(0).standard_normal((2, 1000))
    run_batch(lambda batch, rows, out, work: meeting.wait(), windows, modes=3, trials=10_000, threads=2)


@pytest.mark.parametrize(
    ("setting", "cores"), [("", 4), ("2", 2), ("3,1", 3), ("64", 4), ("0", 4), ("many", 4)]
)
def test_the_default_thread_count_respects_omp_num_threads(monkeypatch, setting, cores):
    monkeypatch.setattr("joblib.cpu_count", lambda: 4)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert usable_cores() == cores
