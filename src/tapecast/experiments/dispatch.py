"""Run the jobs that a work folder lacks. A job that fails is noted, and the others go on."""

import inspect
import logging
import pickle
import shutil
import threading
import traceback
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, Future, as_completed
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn, cast

import cloudpickle

from tapecast import progress
from tapecast.digests import code_digest, digest
from tapecast.errors import InputError
from tapecast.evaluation.panel import NO_CHANGE
from tapecast.evaluation.records import Failure
from tapecast.experiments import job_cache
from tapecast.experiments.executors import WorkerDiedError, executor
from tapecast.experiments.jobs import Job, run_job
from tapecast.market.store import Source, StoredMarket, store
from tapecast.models.base import Model
from tapecast.models.registry import MODELS, find
from tapecast.outputs import BASELINE_JOBS, JOBS, MARKETS

_log = logging.getLogger(__name__)
# PyTorch's seed and thread count belong to the process, and a Dask worker may have several threads.
_one_job_at_a_time = threading.Lock()


class WorkerSetupError(OSError):
    """No job can run on this worker."""


def complete(
    plan: Sequence[Job], market: Source, data_digest: str, work: Path, jobs: int, cluster: str | None
) -> tuple[list[job_cache.Finished], list[Failure]]:
    """The results in the order of the plan, and the jobs that have none. No-change's jobs must succeed."""
    sources = {job.model: _source_of(find(job.model)[0]) for job in plan}
    places = [
        work
        / (BASELINE_JOBS if job.model == NO_CHANGE else JOBS)
        / digest([code_digest(), sources[job.model], data_digest, job])
        for job in plan
    ]
    results = {place: job_cache.load(place) for place in places}
    waiting = {place: job for place, job in zip(places, plan, strict=True) if not results[place]}
    if 0 < len(waiting) < len(plan):
        progress.note(f"Resuming: {len(plan) - len(waiting)} of {len(plan)} jobs are already finished.")

    errors: dict[Path, BaseException] = {}
    with _outcomes(waiting, market, work, jobs, cluster) as outcomes:
        for place, future in progress.track(outcomes, "Evaluating", len(waiting)):
            error = CancelledError() if future.cancelled() else future.exception()
            if isinstance(error, CancelledError):
                raise OSError(f"The Dask scheduler at {cluster} went away.")
            if error is None:
                results[place] = job_cache.load(place)
                if results[place] is None:
                    raise _not_shared(work)
            elif isinstance(error, OSError):  # a full disk or a bad setup would fail every job
                raise error
            elif waiting[place].model == NO_CHANGE:
                _give_up(waiting[place], error)
            else:
                traceback.clear_frames(error.__traceback__)  # they hold the job's arrays
                errors[place] = error

    failed = [place for place in places if place in errors]
    if failed and len(failed) == sum(job.model != NO_CHANGE for job in plan):
        _give_up(waiting[failed[0]], errors[failed[0]])
    for place in failed:
        _log.warning("%s", _told(waiting[place], errors[place]))
    failures = [cast(Failure, waiting[place].named() | {"error": _reason(errors[place])}) for place in failed]
    return [result for result in results.values() if result], failures


@contextmanager
def _outcomes(
    waiting: dict[Path, Job], market: Source, work: Path, jobs: int, cluster: str | None
) -> Iterator[Iterator[tuple[Path, Future[None]]]]:
    """Each job's place and future, as it ends."""
    if not waiting or (jobs == 1 and not cluster):
        with executor(1, None) as pool:
            yield ((place, pool.submit(run_job, job, market, place)) for place, job in waiting.items())
        return
    models = {job.model: _packed(find(job.model)[0]) for job in waiting.values()}
    code = code_digest()
    with _on_disk(market, work) as stored, executor(jobs, cluster) as pool:
        futures = {
            pool.submit(_run_on_worker, job, stored.folder, place, models[job.model], code): place
            for place, job in waiting.items()
        }
        yield ((futures[future], future) for future in as_completed(futures))


@contextmanager
def _on_disk(market: Source, work: Path) -> Iterator[StoredMarket]:
    if isinstance(market, StoredMarket):
        yield market
        return
    folder = work / MARKETS / uuid.uuid4().hex
    try:
        yield store([market], folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _run_on_worker(job: Job, market: Path, place: Path, model: bytes, code: str) -> None:
    if code != code_digest():
        raise WorkerSetupError(
            "A worker has another version of tapecast, or of a package that it computes with. "
            "Install the same environment on every machine, and restart the workers."
        )
    if not market.is_dir():
        raise _not_shared(market)
    with _one_job_at_a_time:
        try:
            MODELS[job.model.partition("/")[0]] = pickle.loads(model)
        except (ImportError, AttributeError) as error:
            raise WorkerSetupError(
                f"A worker cannot load the model {job.model} ({error}). Install its module there."
            ) from None
        run_job(job, StoredMarket(market), place)


def _not_shared(folder: Path) -> WorkerSetupError:
    return WorkerSetupError(
        f"A worker does not share {folder}. Put --out on a disk that every worker has at the same path."
    )


def _packed(model: Model) -> bytes:
    """The model on its way to workers, whose registries lack a user's own. It is never stored."""
    try:
        return cloudpickle.dumps(model)
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"{model.name} cannot be sent to another process ({error}). "
            "Define it in a module that workers can import, or run with one job and no cluster."
        ) from None


def _source_of(model: Model) -> list[Any]:
    """What tells a user's model from its earlier forms. Nothing can, if a notebook or function made it."""
    parts = [part for part in (model.network, *model.settings.values()) if part]
    with suppress(OSError, TypeError, AttributeError):
        if not any("<locals>" in part.__qualname__ for part in parts):
            files = [(part.__qualname__, Path(inspect.getfile(part)).read_bytes()) for part in parts]
            return [model.layout, model.paper, model.variants, *files]
    return [uuid.uuid4()]


def _give_up(job: Job, error: BaseException) -> NoReturn:
    if isinstance(error, InputError):
        raise error
    raise InputError(_told(job, error)) from error


def _reason(error: BaseException) -> str:
    if isinstance(error, InputError | WorkerDiedError):
        return str(error)
    return f"{type(error).__name__}: {error}".partition("\n")[0]


def _told(job: Job, error: BaseException) -> str:
    stock = f" for {job.symbol}" if job.symbol else ""
    return f"{job.label} failed{stock} in fold {job.number + 1}: {_reason(error)}"
