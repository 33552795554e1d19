"""The manual's `python` and `sh` blocks, run as written on simulated data, and its links."""

import re
import shlex
from pathlib import Path

import pytest

from tapecast import simulate_bars
from tapecast.cli import main
from tapecast.models.registry import MODELS

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def examples(page):
    return re.findall(r"```(python|sh)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.fixture
def _scratch_folder(tmp_path, monkeypatch):
    """With the `prices.csv` that commands read, and a registry that the page may add to."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(MODELS, "data", dict(MODELS.data))
    simulate_bars(stocks=2, days=140).market.to_polars().write_csv("prices.csv")


def run_command(line, capsys):
    program, *arguments = shlex.split(line, comments=True)
    with pytest.raises(SystemExit) as exit_:
        main(arguments)
    printed = capsys.readouterr()
    assert (program, exit_.value.code) == ("tapecast", 0), f"{line}\n{printed.err}"
    if "--out" in arguments:
        assert Path(arguments[arguments.index("--out") + 1]).exists(), line
    else:
        assert printed.out.strip(), line


@pytest.mark.usefixtures("_scratch_folder")
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, capsys):
    for language, block in examples(page):
        if language == "python":
            exec(compile(block, page.name, "exec"), {"__name__": "example"})
        else:
            for line in block.splitlines():
                run_command(line, capsys)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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


def test_the_readme_lists_every_page():
    manual = (ROOT / "README.md").read_text("utf-8").partition("## Manual")[2]
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in manual] == []
