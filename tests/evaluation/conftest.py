import pytest

from tapecast.evaluation.scoring import metrics, scores


@pytest.fixture(scope="module")
def verdict_only():
    """For tests that make many runs: leave out the figures that no verdict or backtest reads."""
    worded = metrics.IC, metrics.COVERAGE, metrics.EDGE, metrics.SPREAD, metrics.HALF_SPREAD
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scores, "METRICS", [one for one in metrics.METRICS if one.tested or one in worded])
        patch.setattr(scores, "rank_diagnostics", lambda *_: ())
        yield
