"""Where jobs run: in this process, in local processes or on a Dask cluster. Each is a standard `Executor`."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from tapecast.decompose.batches import usable_cores
from tapecast.errors import InputError

MAX_JOBS = 256
_ATTEMPTS = 3
_CONNECT_S = 10
_THREAD_LIMITS = ("OMP", "OPENBLAS", "MKL", "NUMBA")

_log = logging.getLogger(__name__)


class WorkerDiedError(RuntimeError):
    """A job's process died each time that it was tried."""


def check_workers(jobs: int, cluster: str | None) -> None:
    if not 1 <= jobs <= MAX_JOBS:
        raise InputError(f"--jobs must be from 1 to {MAX_JOBS}, not {jobs}.")
    if cluster and jobs > 1:
        raise InputError("--jobs and --cluster both say where jobs run. Give one of them.")


@contextmanager
def executor(jobs: int, cluster: str | None) -> Iterator[Executor]:
    """Leaving the block abandons any job that has not finished."""
    if cluster:
        with _dask_client(cluster) as client:
            yield client.get_executor(pure=False)
    elif jobs == 1:
        yield _InProcess()
    else:
        processes = _Processes(jobs)
        try:
            yield processes
        finally:
            processes.stop()


class _InProcess(Executor):
    def submit(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(function(*arguments, **named))
        except Exception as error:
            future.set_exception(error)
        return future


class _Processes(ThreadPoolExecutor):
    """Each thread drives a process of its own, so one that is killed takes no other job with it."""

    def __init__(self, count: int) -> None:
        super().__init__(count)
        threads = str(max(1, usable_cores() // count))
        self._limits = {f"{name}_NUM_THREADS": threads for name in _THREAD_LIMITS}
        self._limits["POLARS_MAX_THREADS"] = threads
        self._pools: dict[int, Any] = {}
        self._stopped, self._starting = False, threading.Lock()

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        return super().submit(self._run, function, *arguments, **named)

    def stop(self) -> None:
        with self._starting:
            self._stopped = True
        self.shutdown(wait=False, cancel_futures=True)
        for pool in list(self._pools.values()):
            pool.shutdown(kill_workers=True)

    def _run(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        # Unlike the standard pool, loky does not run the user's script again in each process.
        from joblib.externals.loky import ProcessPoolExecutor

        thread = threading.get_ident()
        for _ in range(_ATTEMPTS):
            try:
                with self._starting:
                    if self._stopped:
                        return None
                    if thread not in self._pools:
                        self._pools[thread] = ProcessPoolExecutor(
                            1, initializer=_follow, initargs=(os.getpid(),), env=self._limits
                        )
                    future = self._pools[thread].submit(function, *arguments, **named)
                return future.result()
            except BrokenExecutor:
                del self._pools[thread]
        raise WorkerDiedError(f"Its process was killed {_ATTEMPTS} times. If memory ran out, lower --jobs.")


def _follow(parent: int) -> None:
    """In a worker: leave Ctrl-C to the parent, and end when it is gone, even if it was killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":  # elsewhere, a process keeps the id of a dead parent
        threading.Thread(target=watch, daemon=True).start()


def _dask_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError('--cluster needs Dask. Install it with: pip install "dask[distributed]"') from None
    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--cluster {address} is not the address of a running Dask scheduler ({error}). "
            "`dask scheduler` starts one, and prints its address."
        ) from None
    if not client.nthreads():
        _log.warning("The scheduler at %s has no workers yet. Jobs will wait for one.", address)
    return client
