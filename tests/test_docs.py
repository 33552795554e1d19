"""The commands and programs that the manual shows, run as written on simulated bars."""

import re
import shlex
from pathlib import Path

import pytest

from tapecast import simulate_bars
from tapecast.cli import main
from tapecast.models.registry import MODELS

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shipped = dict(MODELS)
    yield
    MODELS.clear()
    MODELS.update(shipped)


@pytest.mark.parametrize(
    ("page", "last_words"), [("README.md", "Forecast"), ("docs/look-ahead.md", "No look-ahead")]
)
def test_commands(page, last_words, capsys):
    simulate_bars(stocks=2, days=200).market.to_polars().write_csv("prices.csv")
    for line in "".join(blocks(page, "sh")).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        with pytest.raises(SystemExit) as exit_:
            main(arguments)
        printed = capsys.readouterr()
        assert (program, exit_.value.code) == ("tapecast", 0), printed.err
    assert last_words in printed.out


@pytest.mark.parametrize(
    ("page", "report"),
    [
        ("docs/commands.md", "report.html"),
        ("docs/look-ahead.md", "flat.html"),
        ("docs/scores.md", "desk.html"),
    ],
)
def test_programs(page, report):
    for program in blocks(page, "python"):
        exec(program, {})
    assert "ridge" in Path(report).read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text("utf-8"))
    ):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
