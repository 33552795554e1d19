import errno
import json
import os
from dataclasses import replace

import numpy as np
import pytest

from tapecast import InputError, decompose, simulate_books
from tapecast.cli import main
from tapecast.features import cache
from tapecast.features.featurizer import Featurizer
from tapecast.features.modes import Decomposition, window_modes

MARKET = simulate_books(stocks=2, days=1, steps=600).market
INPUTS = Featurizer("book", "own", constants=False).run(MARKET)
STEPS, COLUMNS = np.nonzero(INPUTS.age >= 20)
FEW_TRIALS = Decomposition(trials=2)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TAPECAST_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def modes(source=INPUTS, decomposition=FEW_TRIALS, count=None, relative=True):
    return window_modes(source, STEPS[:count], COLUMNS[:count], 20, decomposition, relative=relative)


def kilobyte(name, made):
    def make():
        made.append(name)
        return np.full(1000, ord(name), np.uint8)

    array = cache.cached([name], make)
    assert (array == ord(name)).all()
    return array


def test_modes_are_computed_once_and_are_the_same_bits(folder, monkeypatch):
    monkeypatch.setenv("TAPECAST_CACHE_GB", "0")
    uncached = modes()
    assert not folder.exists()
    monkeypatch.delenv("TAPECAST_CACHE_GB")
    first = modes()
    monkeypatch.delattr(decompose, "ceemdan")
    assert uncached.tobytes() == first.tobytes() == modes().tobytes()


def test_other_content_settings_or_code_get_entries_of_their_own(monkeypatch):
    series = INPUTS.series.copy()
    series[300, 0] += 0.01
    results = [
        modes(),
        modes(replace(INPUTS, series=series)),
        modes(decomposition=replace(FEW_TRIALS, noise=0.3)),
        modes(relative=False),
    ]
    assert len({result.tobytes() for result in results}) == len(cache.entries()) == 4
    monkeypatch.setattr(cache, "code_digest", lambda *_: "the next version")
    modes()
    assert len(cache.entries()) == 5


def test_a_tick_bypasses_the_cache(folder):
    modes(count=100)
    assert not folder.exists()


@pytest.mark.parametrize(
    "damage",
    [
        lambda own, other: b"",
        lambda own, other: own[:500],
        lambda own, other: own[:500] + b"x" + own[501:],
        lambda own, other: other,
    ],
)
def test_a_damaged_entry_is_rebuilt(damage):
    made = []
    kilobyte("a", made)
    (own,) = cache.entries()
    kilobyte("b", made)
    (other,) = set(cache.entries()) - {own}
    own.write_bytes(damage(own.read_bytes(), other.read_bytes()))
    kilobyte("a", made)[:] = 0  # nor can a caller damage it
    kilobyte("a", made)
    assert made == ["a", "b", "a"]


def test_the_entry_used_longest_ago_makes_room(monkeypatch):
    monkeypatch.setenv("TAPECAST_CACHE_GB", "3e-6")
    made = []
    for name in "abacab":
        kilobyte(name, made)
        for path, status in cache.entries().items():  # file times are too coarse to tell these apart
            os.utime(path, (0, status.st_mtime - 10))
        assert sum(status.st_size for status in cache.entries().values()) <= 3000
    assert made == ["a", "b", "c", "b"]


def test_an_unusable_or_full_cache_costs_only_time(folder, monkeypatch):
    def full(file, **_):
        file.write(b"half an entry")
        raise OSError(errno.ENOSPC, "No space left on device")

    made = []
    folder.write_text("a file in the way")
    kilobyte("a", made)
    folder.unlink()
    monkeypatch.setattr(np, "savez", full)
    kilobyte("a", made)
    kilobyte("a", made)
    assert made == ["a", "a", "a"]
    assert not list(folder.iterdir())


@pytest.mark.parametrize("size", ["lots", "-1", "nan", "inf"])
def test_a_bad_size_is_named(size, monkeypatch):
    monkeypatch.setenv("TAPECAST_CACHE_GB", size)
    with pytest.raises(InputError, match="TAPECAST_CACHE_GB"):
        cache.capacity()


def test_the_command_shows_the_cache_and_clears_nothing_else(folder, capsys):
    def command(*options):
        with pytest.raises(SystemExit, match="0"):
            main(["cache", *options])
        return capsys.readouterr().out

    kilobyte("a", [])
    (entry,) = folder.iterdir()
    (folder / "mine.array").write_text("the user's")
    assert json.loads(command("--json")) == {
        "folder": str(folder),
        "entries": 1,
        "bytes": entry.stat().st_size,
        "capacity": 10**10,
    }
    assert "Entries: 0" in command("--clear")
    assert [file.name for file in folder.iterdir()] == ["mine.array"]
