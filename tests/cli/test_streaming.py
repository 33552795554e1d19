import json
import os
import subprocess
import sys

import onnx
import polars as pl
import pytest
import typer
from typer.testing import CliRunner

from tapecast.cli.forecasting import export, stream
from tapecast.cli.options import expanded
from tapecast.errors import InputError
from tests.live.tiny import assert_same_forecasts, fitted_model, tables

MODEL = ("crossflow", "bars")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    fitted_model(*MODEL).save(folder)
    return str(folder)


def run(command, *arguments, rows=None):
    app = typer.Typer()
    app.command()(expanded(command))
    lines = rows.write_ndjson() if isinstance(rows, pl.DataFrame) else rows
    return CliRunner().invoke(app, list(map(str, arguments)), input=lines, catch_exceptions=False)


def forecasts_of(lines):
    return pl.DataFrame(map(json.loads, lines)).with_columns(pl.col("timestamp").str.to_datetime())


@pytest.mark.parametrize("engine", ["onnx", "torch"])
def test_a_warm_stream_prints_the_batch_forecasts(folder, engine, tmp_path):
    past, live = tables("bars")
    past.head(400).write_parquet(tmp_path / "a.parquet")
    past.slice(400).write_csv(tmp_path / "b.csv")
    history = ["--history", tmp_path / "a.parquet", "--history", tmp_path / "b.csv"]
    result = run(stream, folder, *history, "--engine", engine, "--device", "cpu", rows=live)
    expected = fitted_model(*MODEL).predict(pl.concat([past, live]), all=True)
    expected = expected.filter(pl.col("timestamp") > past["timestamp"].max())
    assert_same_forecasts(forecasts_of(result.stdout.splitlines()), expected)
    assert f"run by {engine}" in result.stderr


def test_history_takes_the_readers_options(folder, tmp_path):
    rows = tables("bars")[1].filter(symbol="SIMX")
    past = rows.head(-1).drop("symbol").rename({"close": "Z"})
    past.with_columns(pl.col("timestamp").dt.strftime("%Y|%d|%m")).write_csv(tmp_path / "past.csv")
    options = ["--column", "close=Z", "--symbol", "SIMX", "--date-format", "%Y|%d|%m"]
    result = run(stream, folder, "--history", tmp_path / "past.csv", *options, rows=rows.tail(1))
    assert_same_forecasts(forecasts_of(result.stdout.splitlines()), fitted_model(*MODEL).predict(rows))
    with pytest.raises(InputError, match="--date soon"):
        run(stream, folder, "--history", tmp_path / "past.csv", "--date", "soon")
    with pytest.raises(InputError, match="describe --history"):
        run(stream, folder, "--symbol", "SIMX")


def test_one_command_starts_from_its_own_lines_and_then_goes_on_from_its_state(folder, tmp_path):
    steps, history = tables("bars")[1].partition_by("timestamp"), tmp_path / "feed.jsonl"
    lines = [step.write_ndjson() + '{"complete": true}\n' for step in steps]
    history.write_text("".join(lines[:20]) + "nonsense\n" + lines[20][:30])  # its writer was killed
    options = ["--history", history, "--state", tmp_path / "state"]
    first = run(stream, folder, *options, rows="".join(lines[20:30]))
    assert "2 that are not JSON objects" in first.stderr
    history.unlink()
    second = run(stream, folder, *options, rows="".join(lines[25:]))
    assert "--history is not read" in second.stderr
    expected = fitted_model(*MODEL).predict(pl.concat(steps), all=True)
    assert_same_forecasts(
        forecasts_of((first.stdout + second.stdout).splitlines()),
        expected.filter(pl.col("timestamp") >= steps[20]["timestamp"][0]),
    )


def test_errors_are_records_and_are_counted_on_standard_error(folder):
    result = run(stream, folder, rows="nonsense\n")
    assert (result.exit_code, json.loads(result.stdout)["line"]) == (0, 1)
    assert "1 of the lines" in result.stderr


def test_forecasts_arrive_while_the_pipe_is_open(tmp_path):
    fitted_model("ridge", "bars").save(folder := tmp_path / "model")
    first, second = tables("bars")[0].partition_by("timestamp")[:2]
    command = [sys.executable, "-m", "tapecast", "stream", folder, "--expect", ",".join(first["symbol"])]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for rows, ending in ((first, ""), (second.head(1), '{"complete": true}\n')):
            process.stdin.write(rows.write_ndjson() + ending)
            process.stdin.flush()
            answers = forecasts_of([process.stdout.readline() for _ in range(2 * len(rows))])
            assert set(answers.select("symbol", "timestamp").rows()) == set(
                rows.select("symbol", "timestamp").rows()
            )
        assert process.communicate()[0] == ""
    assert process.returncode == 0


def test_a_full_output_file_loses_no_forecast_though_python_is_unbuffered(tmp_path):
    resource = pytest.importorskip("resource")
    fitted_model("ridge", "bars").save(model := tmp_path / "model")
    rows, out, full = tables("bars")[1].head(12), tmp_path / "out", 10**7
    whole = run(stream, model, rows=rows).stdout
    before = "\n" * (full - len(whole) + 50)  # the last write falls 50 bytes short
    out.write_text(before)
    command = [sys.executable, "-m", "tapecast", "stream", model, "--state", tmp_path / "state"]
    limit = f"import os, resource, sys; resource.setrlimit({resource.RLIMIT_FSIZE}, ({full}, {full}))"
    limited = [sys.executable, "-c", f"{limit}; os.execv(sys.argv[1], sys.argv[1:])", *command]
    with out.open("a") as file:
        options = {"input": rows.write_ndjson(), "text": True, "stdout": file, "stderr": subprocess.PIPE}
        first = subprocess.run(limited, env=os.environ | {"PYTHONUNBUFFERED": "1"}, **options)
        subprocess.run(command, check=True, **options)
    assert (first.returncode, "Traceback" in first.stderr) == (2, False), first.stderr
    assert out.read_text().removeprefix(before) == whole


def test_export_replaces_a_file_only_when_told(folder, tmp_path):
    out = tmp_path / "net.onnx"
    assert run(export, folder, "--out", out).stdout == f"Wrote {out}\n"
    assert [one.name for one in onnx.load(out).graph.output] == ["outputs", "next_state"]
    with pytest.raises(InputError, match="--overwrite"):
        run(export, folder, "--out", out)
    assert json.loads(run(export, folder, "--out", out, "--overwrite", "--json").stdout) == {
        "out": [str(out)]
    }


@pytest.mark.parametrize("arguments", [["-m", "tapecast", "--help"], ["-c", "import tapecast.decompose"]])
def test_pytorch_is_not_imported_where_it_is_not_needed(arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "tapecast.errors" in imported
    assert "torch" not in imported
