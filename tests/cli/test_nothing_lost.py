import errno
import os
import shutil
import stat
from pathlib import Path

import pytest

from tapecast import InputError, read
from tapecast.io.writing import write_table
from tapecast.market import by_day

RIDGE = ("--model", "ridge", "--overwrite")


@pytest.fixture
def bars(simulated, tmp_path):
    return Path(shutil.copy(simulated.bars, tmp_path))


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize("command", ["convert", "decompose"])
def test_no_output_replaces_an_input(tapecast, bars, command, link):
    before, out = bars.read_bytes(), bars.with_name("link.csv") if link else bars
    if link:
        link(bars, out)
    assert "read as an input" in tapecast(command, bars, "--out", out, "--overwrite", status=2).err
    assert bars.read_bytes() == before


def test_nor_in_python(bars):
    with pytest.raises(InputError, match="read as an input"):
        write_table(read(bars).to_polars(), bars, overwrite=True)


def test_nor_a_part_of_a_run(tapecast, bars):
    tapecast("evaluate", bars, "--out", "run", *RIDGE)
    err = tapecast("backtest", "run", "--fills", "run/quotes.parquet", "--overwrite", status=2).err
    assert "part of a saved run" in err
    assert "as an input" in tapecast("evaluate", "run/quotes.parquet", "--out", "run", *RIDGE, status=2).err
    assert not Path(".run.unfinished").exists()  # refused before any fit
    shutil.copy(bars, "run/report.html")
    assert "as an input" in tapecast("evaluate", "run/report.html", "--out", "run", *RIDGE, status=2).err
    assert Path("run/report.html").read_bytes() == bars.read_bytes()


@pytest.mark.parametrize(("command", "marker"), [("evaluate", "run.json"), ("train", "model.json")])
@pytest.mark.parametrize("content", ['{"format": "layers-model"}', "[1]", "7", "no JSON"])
def test_another_tools_folder_is_not_replaced(tapecast, bars, command, marker, content):
    Path("theirs").mkdir()
    Path("theirs", marker).write_text(content)
    assert "holds other files" in tapecast(command, bars, "--out", "theirs", *RIDGE, status=2).err
    assert Path("theirs", marker).read_text() == content


def test_replacing_keeps_the_mode_and_follows_the_link(tapecast, bars):
    Path("private.csv").touch(0o600)
    Path("link.csv").symlink_to("private.csv")
    tapecast("convert", bars, "--out", "link.csv", "--overwrite")
    assert Path("link.csv").is_symlink()
    assert len(read("private.csv")) == 300
    assert stat.S_IMODE(os.stat("private.csv").st_mode) == 0o600


def test_a_private_model_stays_private(tapecast, bars):
    Path("latest").symlink_to("model")
    tapecast("train", bars, "--out", "latest", *RIDGE)
    for file in Path("model").iterdir():
        file.chmod(0o600)
    tapecast("train", bars, "--out", "latest", "--horizon", "2", *RIDGE)
    assert {stat.S_IMODE(file.stat().st_mode) for file in Path("model").iterdir()} == {0o600}


def test_a_pipe_is_not_replaced(tapecast, bars):
    os.mkfifo("pipe.csv")
    assert "no ordinary file" in tapecast("convert", bars, "--out", "pipe.csv", "--overwrite", status=2).err


@pytest.mark.parametrize(
    ("error", "message"),
    [(MemoryError(), "too little memory"), (OSError(errno.ENOSPC, "No space left"), "disk is full")],
)
def test_running_out_gets_a_message(tapecast, bars, monkeypatch, error, message):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("polars.DataFrame.write_parquet", fail)
    assert message in tapecast("convert", bars, "--out", "out.parquet", status=2).err
    assert list(Path().iterdir()) == [Path(bars.name)]


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="only Linux lists mapped files")
def test_no_file_is_deleted_while_it_is_mapped(tapecast, simulated, monkeypatch):
    deleted, unlink = {}, os.unlink

    def watched(name, *, dir_fd=None):
        path = os.path.join(os.readlink(f"/proc/self/fd/{dir_fd}") if dir_fd else os.getcwd(), name)
        deleted[path] = path in Path("/proc/self/maps").read_text()
        unlink(name, dir_fd=dir_fd)

    monkeypatch.setattr(by_day, "ROWS_AT_ONCE", 600)
    monkeypatch.setattr(os, "unlink", watched)
    tapecast("evaluate", simulated.book, "--horizon", "10", "--out", "run", *RIDGE)
    assert any(path.endswith("bid_price") for path in deleted)
    assert [path for path, mapped in deleted.items() if mapped] == []
