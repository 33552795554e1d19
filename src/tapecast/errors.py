"""The error that users are meant to see. It names flags in a command, and keywords in Python."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

# The keywords that are not their flag with underscores.
_KEYWORDS = {
    "column": "columns",
    "market": "index",
    "overwrite": "overwrite=True",
    "set": "settings",
    "target": "targets",
    "with": "forecasts",
}
# Quoted text is the user's own, and a flag is a word by itself, never a piece of a name or a path.
_QUOTED_OR_FLAG = re.compile(
    r"""(?<!\w)(['"`])(?:\\.|(?!\1).)*\1
    | (?<![^\s(]) -- (?:
        (?P<mapping>column|set) \ (?P<key>[^\s=]+) = (?P<value>'[^']*'|\S*[^\s.,:;])
        | (?P<flag>[a-z]+(?:-[a-z]+)*)
    ) (?=[.,:;)]*(?:\s|$))""",
    re.VERBOSE,
)

_in_command = False


class InputError(ValueError):
    """A mistake in the user's data, options or folders. The message names the cause and the remedy."""

    # Not pickled, so an error from a worker is worded for the process that gets it.
    __slots__ = ("_names_flags",)
    _names_flags: bool

    def __new__(cls, *arguments: object) -> Self:  # Dask unpickles an error without calling `__init__`
        error = super().__new__(cls, *arguments)
        error._names_flags = _in_command
        return error

    def __str__(self) -> str:
        text = super().__str__()
        return text if self._names_flags else _QUOTED_OR_FLAG.sub(_as_keyword, text)


def explained(error: BaseException) -> str:
    """The message for an error, with a remedy if the disk or the memory ran out."""
    code = getattr(error, "errno", None)
    if isinstance(error, MemoryError) or code == errno.ENOMEM:
        cause = f" ({error})" if str(error) else ""
        return f"There is too little memory{cause}. Use fewer symbols or days, or run fewer jobs at once."
    if code in (errno.ENOSPC, errno.EDQUOT):
        return f"The disk is full ({error}). Free some space, or write to another disk."
    return str(error)


@contextmanager
def naming_flags() -> Iterator[None]:
    """Errors raised in this block keep their flags."""
    global _in_command
    before, _in_command = _in_command, True
    try:
        yield
    finally:
        _in_command = before


def _as_keyword(match: re.Match[str]) -> str:
    if match["mapping"]:
        pair = {match["key"]: match["value"].strip("'")}
        return f"`{_KEYWORDS[match['mapping']]}={pair}`"
    if flag := match["flag"]:
        return f"`{_KEYWORDS.get(flag, flag.replace('-', '_'))}`"
    return match[0]
