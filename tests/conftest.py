import gc
import os
import sys
from functools import cache, lru_cache
from pathlib import Path

import pytest
import threadpoolctl
import typer
from hypothesis import settings

from tapecast.errors import naming_flags

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
gc.set_threshold(500_000)  # as in the command: imports make many objects and no garbage


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk every library


@pytest.fixture(scope="session")
def real_data():
    """The folder of real market data, which is not part of the project."""
    folder = os.environ.get("TAPECAST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("TAPECAST_DATA names no folder of real data")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def _own_cache_and_one_core(tmp_path_factory):
    """Tests, and the commands that they start, never touch the user's cache, and start no workers unasked."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TAPECAST_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("TAPECAST_CACHE_GB", raising=False)
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


@pytest.fixture(scope="session", autouse=True)
def _thread_pools_found_once():
    """Finding the loaded libraries takes a tenth of a tiny fit, and only an import can add one."""
    find = threadpoolctl.ThreadpoolController._load_libraries

    @lru_cache(1)
    def libraries(modules):
        find(controller := threadpoolctl.ThreadpoolController._from_controllers([]))
        return controller.lib_controllers

    def load(controller):
        controller.lib_controllers = libraries(len(sys.modules))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threadpoolctl.ThreadpoolController, "_load_libraries", load)
        yield


@pytest.fixture(scope="session", autouse=True)
def _commands_built_once():
    """Typer would build all twenty for each call."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(typer.main, "get_command", cache(typer.main.get_command))
        yield


@pytest.fixture(scope="session", autouse=True)
def _messages_as_written():
    """Tests match messages as the source spells them, with flags. test_errors.py covers the keywords."""
    with naming_flags():
        yield
