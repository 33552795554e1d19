import io
import json
import os
import subprocess
import sys

import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st
from rich.text import Text

from tapecast.terminal import filtered_output, styled_console


def printed(encoding, write):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stdout", stream)
        patch.setenv("FORCE_COLOR", "1")
        patch.setenv("TERM", "xterm")
        patch.delenv("NO_COLOR", raising=False)
        with filtered_output():
            write()
    stream.flush()
    return stream.buffer.getvalue().decode(encoding)


@pytest.mark.parametrize("write", [print, typer.echo, lambda text: styled_console().print(text)])
def test_control_codes_are_spelled_out(write):
    assert printed("utf-8", lambda: write("A\x1b]0;x\x9b2J\u202e")) == "A\\u001b]0;x\\u009b2J\\u202e\n"


def test_our_own_colours_pass():
    assert printed("utf-8", lambda: styled_console().print(Text("\x1b", "bold"))) == "\x1b[1m\\u001b\x1b[0m\n"


@pytest.mark.parametrize(("encoding", "shown"), [("gbk", "R2 茅台\n"), ("cp1252", "R² \\u8305\\u53f0\n")])
def test_a_narrow_encoding_shows_what_it_can(encoding, shown):
    assert printed(encoding, lambda: typer.echo("R² 茅台")) == shown
    assert printed(encoding, lambda: styled_console().print("R² 茅台")) == shown


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="²−–×…\xa0")), st.sampled_from(["gbk", "cp1252"])
)
def test_json_stays_exact(symbol, encoding):
    assert json.loads(printed(encoding, lambda: print(json.dumps(symbol, ensure_ascii=False)))) == symbol


def test_a_closed_pipe_ends_a_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "tapecast", "models"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b""
