"""Qlib's LightGBM workflow on Alpha158, with the settings of its CSI 300 benchmark, on one thread.

`against_qlib` runs this file with the Python of Qlib's own environment, on a folder that it has written.
"""

import sys

import qlib
from qlib.contrib.data.handler import Alpha158
from qlib.contrib.model.gbdt import LGBModel
from qlib.data.dataset import DatasetH
from qlib.workflow import R
from qlib.workflow.record_temp import PortAnaRecord, SigAnaRecord, SignalRecord

DAYS = {
    "train": ("2008-01-01", "2014-12-31"),
    "valid": ("2015-01-01", "2016-12-31"),
    "test": ("2017-01-01", "2020-08-01"),
}
TREES = {
    "learning_rate": 0.2,
    "num_leaves": 210,
    "max_depth": 8,
    "colsample_bytree": 0.8879,
    "subsample": 0.8789,
    "lambda_l1": 205.6999,
    "lambda_l2": 580.9768,
}
TRADING = {
    "limit_threshold": 0.095,
    "deal_price": "close",
    "open_cost": 5e-4,
    "close_cost": 15e-4,
    "min_cost": 5,
}


def main(folder: str) -> None:
    tracking = {"uri": f"sqlite:///{folder}/runs.db", "default_exp_name": "benchmark"}
    manager = {"class": "MLflowExpManager", "module_path": "qlib.workflow.expm", "kwargs": tracking}
    qlib.init(provider_uri=folder, region="cn", kernels=1, exp_manager=manager)
    (first, fitted_to), (test_from, last) = DAYS["train"], DAYS["test"]
    dataset = DatasetH(Alpha158("members", first, last, fit_start_time=first, fit_end_time=fitted_to), DAYS)
    model = LGBModel(num_threads=1, **TREES)
    with R.start():
        model.fit(dataset)
        recorder = R.get_recorder()
        SignalRecord(model, dataset, recorder).generate()
        SigAnaRecord(recorder).generate()
        strategy = {"class": "TopkDropoutStrategy", "module_path": "qlib.contrib.strategy"}
        strategy["kwargs"] = {"signal": "<PRED>", "topk": 50, "n_drop": 5}
        period = {"start_time": test_from, "end_time": last, "account": 1e8, "benchmark": "000300.SH"}
        config = {"strategy": strategy, "backtest": period | {"exchange_kwargs": TRADING}}
        PortAnaRecord(recorder, config).generate()


if __name__ == "__main__":
    main(sys.argv[1])
