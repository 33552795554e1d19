"""The error that users are meant to see. It names flags in a command, and keywords in Python."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

# The keywords that are not their flag with underscores.
_KEYWORDS = {"column": "columns", "overwrite": "overwrite=True", "set": "settings", "with": "forecasts"}

_in_command = False


class InputError(ValueError):
    """A mistake in the user's data, options or folders. The message names the cause and the remedy."""


def option(flag: str, pair: str = "") -> str:
    """An option as its user writes it: `--test-from` in a command, and `test_from` in Python.

    `pair` is the `NAME=VALUE` of an option such as `--column`.
    """
    if _in_command:
        return f"{flag} {pair}".rstrip()
    name = flag.removeprefix("--")
    keyword = _KEYWORDS.get(name, name.replace("-", "_"))
    key, _, value = pair.partition("=")
    mapping = {key: value.strip("'")}
    return f"`{keyword}={mapping}`" if pair else f"`{keyword}`"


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
    """Messages made in this block name flags."""
    global _in_command
    before, _in_command = _in_command, True
    try:
        yield
    finally:
        _in_command = before
