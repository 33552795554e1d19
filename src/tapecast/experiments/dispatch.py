"""Run the jobs that a work folder lacks, here or on Dask's workers. If one fails, the others go on."""

import logging
import pickle
import shutil
import threading
import traceback
import uuid
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError, as_completed
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, cast

import cloudpickle

from tapecast import parallel, progress
from tapecast.digests import code_digest, digest
from tapecast.errors import InputError, explained, option
from tapecast.evaluation.panel import NO_CHANGE
from tapecast.evaluation.records import Failure
from tapecast.experiments.jobs import Job, JobResult, load_result, run_job
from tapecast.experiments.sources import source_digest
from tapecast.market.store import Source, StoredMarket, store
from tapecast.models.estimator import Model
from tapecast.models.registry import MODELS, find
from tapecast.outputs import BASELINE_JOBS, JOBS, MARKETS

_log = logging.getLogger(__name__)

_CONNECT_S = 10
# PyTorch's seed and thread count belong to the process, and a Dask worker may have several threads.
_one_job_at_a_time = threading.Lock()


def complete(
    plan: Sequence[Job], market: Source, data_digest: str, work: Path, jobs: int | None, cluster: str | None
) -> tuple[list[JobResult], list[Failure]]:
    """The results in the order of the plan, and the jobs that have none. No-change's jobs must succeed."""
    models = {job.model: find(job.model)[0] for job in plan}
    causes = {name: [code_digest(), source_digest(model), data_digest] for name, model in models.items()}
    placed = {
        work / (BASELINE_JOBS if job.model == NO_CHANGE else JOBS) / digest([*causes[job.model], job]): job
        for job in plan
    }
    results = {place: load_result(place) for place in placed}
    todo = [(place, job) for place, job in placed.items() if not results[place]]
    if todo and any(result and place.parent.name == JOBS for place, result in results.items()):
        progress.note(f"Resuming: {len(plan) - len(todo)} of {len(plan)} jobs are already finished.")

    sizes = ((job.fold.test - job.fold.train) * (1 if job.alone else len(market.symbols)) for _, job in todo)
    rows, run, errors = max(sizes, default=0), partial(_run, list(models.values())), {}
    todo.sort(key=lambda one: -models[one[1].model].estimator.seconds(rows))
    if cluster and todo:
        outcomes = completed_on(cluster, run, market, todo, work / MARKETS)
    else:
        seconds = [models[job.model].estimator.seconds(rows) for _, job in todo]
        outcomes = parallel.completed(partial(run, market), todo, "Evaluating", seconds, rows)
    with parallel.cores(jobs), closing(outcomes):
        for number, error in outcomes:
            place, job = todo[number]
            if error is None:
                results[place] = load_result(place)
                if results[place] is None:
                    raise _not_shared(work)
            elif job.model == NO_CHANGE:
                _give_up(job, error)
            else:
                errors[place] = error

    failed = [(job, errors[place]) for place, job in placed.items() if place in errors]
    if failed and len(failed) == sum(job.model != NO_CHANGE for job in plan):
        _give_up(*failed[0])
    for job, error in failed:
        _log.warning("%s", _failure_message(job, error))
    failures = [cast(Failure, job.named() | {"error": _reason(error)}) for job, error in failed]
    return [result for result in results.values() if result], failures


def _run(models: Sequence[Model], market: Source, placed: tuple[Path, Job]) -> Exception | None:
    # A worker's registry lacks a user's own.
    MODELS.update({model.name: model for model in models if MODELS.get(model.name) is not model})
    place, job = placed
    try:
        run_job(job, market, place)
    except OSError:  # a full disk or a bad setup would fail every job
        raise
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # they hold the job's arrays
        return error
    return None


def _give_up(job: Job, error: BaseException) -> NoReturn:
    if isinstance(error, InputError | MemoryError):
        raise error
    raise InputError(_failure_message(job, error)) from error


def _reason(error: BaseException) -> str:
    if isinstance(error, InputError | MemoryError):
        return explained(error)
    return f"{type(error).__name__}: {error}".partition("\n")[0]


def _failure_message(job: Job, error: BaseException) -> str:
    stock = f" for {job.symbol}" if job.symbol else ""
    return f"{job.label} failed{stock} in fold {job.number + 1}: {_reason(error)}"


def completed_on(
    address: str, function: Callable[[Source, Any], Any], market: Source, items: Sequence[Any], scratch: Path
) -> Generator[tuple[int, Any], None, None]:
    """As `parallel.completed`, for `function(market, item)`. Workers map the market from `scratch`."""
    try:
        packed = cloudpickle.dumps(function)
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"A model cannot be sent to another process ({error}). Define it in a module that workers "
            f"can import, or leave out {option('--cluster')}."
        ) from None
    with _client(address) as client, ExitStack() as afterwards:
        if not isinstance(market, StoredMarket):
            afterwards.callback(shutil.rmtree, folder := scratch / uuid.uuid4().hex, ignore_errors=True)
            market = store([market], folder)
        pool = client.get_executor(pure=False)
        task = parallel.as_caller(partial(_run_on_worker, packed, market))
        futures = {pool.submit(_alone, task, *numbered): numbered[0] for numbered in enumerate(items)}
        for future in progress.track(as_completed(futures), "Evaluating", len(futures)):
            if future.cancelled() or isinstance(failure := future.exception(), CancelledError):
                raise OSError(f"The Dask scheduler at {address} went away.")
            if isinstance(failure, OSError):
                raise failure
            # Dask's own errors, as for a job that keeps killing its workers, fail that job alone.
            yield futures[future], failure or future.result()[1]


def _not_shared(folder: Path) -> OSError:
    return OSError(f"A worker does not share {folder}. Put the run on a disk that all have at the same path.")


def _alone(task: Callable[..., Any], *arguments: Any) -> Any:
    with _one_job_at_a_time:
        return task(*arguments)


def _run_on_worker(packed: bytes, market: StoredMarket, item: Any) -> Any:
    if not market.folder.is_dir():
        raise _not_shared(market.folder)
    try:
        function = pickle.loads(packed)
    except (ImportError, AttributeError) as error:
        raise OSError(f"A worker cannot load a model ({error}). Install its module there.") from None
    return function(market, item)


def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            f'{option("--cluster")} needs Dask. Install it with: pip install "dask[distributed]"'
        ) from None
    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{option('--cluster')} {address} is not the address of a running Dask scheduler ({error}). "
            "`dask scheduler` starts one, and prints its address."
        ) from None
    if not client.nthreads():
        _log.warning("The scheduler at %s has no workers yet. Jobs will wait for one.", address)
    return client
