import os
from pathlib import Path

import pytest
from hypothesis import settings

from tapecast.errors import naming_flags

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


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
def _messages_as_written():
    """Tests match messages as the source spells them, with flags. test_errors.py covers the keywords."""
    with naming_flags():
        yield
