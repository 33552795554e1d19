"""Run a command in a process that is killed at a chosen change to the disk, which no load can shift."""

import multiprocessing
import os
import signal
import sys
from unittest.mock import patch

from tapecast.cli import main

_CHANGES = ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.utime")


def run_until_killed(arguments, folder, change):
    """Whether the command was killed, just before its n-th change in the folder, rather than succeeding."""
    context = multiprocessing.get_context("forkserver")  # Polars does not survive a plain fork
    context.set_forkserver_preload(["tests.cli.kills", "tests.cli.preloaded"])
    process = context.Process(target=_run, args=(list(map(str, arguments)), str(folder), change))
    with patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):  # so that the server finds the tests
        process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def _run(arguments, folder, left):
    def count(event, details):
        nonlocal left
        writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in _CHANGES) and str(details[0]).startswith(folder):
            left -= 1
            if not left:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)
    main(arguments)
