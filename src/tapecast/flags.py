"""Records of options: each field is a keyword in Python and, if it has a `Flag`, an option of the commands.

Nothing here, or in a record's module, imports NumPy or Polars, so that `--help` stays quick.
"""

import dataclasses
import inspect
from collections.abc import Callable, Collection
from dataclasses import Field, dataclass, fields
from typing import Any, ClassVar, Self

from tapecast.errors import InputError


@dataclass(frozen=True)
class Flag:
    """How an option is typed on the command line."""

    metavar: str | None  # empty for a switch, and None for a keyword that only Python has
    meaning: str
    unset: str = ""  # says in words what holds without it, where the default is no value
    name: str = ""  # if it is not the keyword with hyphens
    panel: str | None = None
    many: bool = False  # it may be repeated, and gives a list
    type: Any = str
    parse: Callable[[Any], Any] | None = None  # from what was typed to the field's value
    marks: Collection[str] = ()  # by which `Options.marked` finds it


def flag(metavar: str | None, meaning: str, unset: str = "", *, default: Any = None, **more: Any) -> Any:
    """Declare a record's field, or a command's parameter. A default of ... makes the latter required."""
    return dataclasses.field(default=default, metadata={"flag": Flag(metavar, meaning, unset, **more)})


@dataclass(frozen=True)
class Options:
    synonyms: ClassVar[dict[str, str]] = {}  # further keywords, and the fields that they stand for

    @classmethod
    def of(cls, **keywords: Any) -> Self:
        keywords = cls.take(keywords) | keywords
        if unknown := keywords.keys() - {field.name for field in fields(cls)}:
            raise InputError(f"There is no keyword {min(unknown)!r}. `help` lists those of each function.")
        return cls(**keywords)

    @classmethod
    def take(cls, keywords: dict[str, Any]) -> dict[str, Any]:
        """Remove this record's keywords from these, and return them under the names of their fields."""
        for synonym in cls.synonyms.keys() & keywords.keys():
            name, given = cls.synonyms[synonym], keywords.pop(synonym)
            if keywords.get(name) is None:
                keywords[name] = given
            elif given is not None:
                raise InputError(f"The keywords {synonym!r} and {name!r} mean the same. Give one of them.")
        return {field.name: keywords.pop(field.name) for field in fields(cls) if field.name in keywords}

    @classmethod
    def marked(cls, mark: str) -> list[str]:
        return [field.name for field in fields(cls) if (flag := flag_of(field)) and mark in flag.marks]

    @classmethod
    def document(cls, function: Any) -> None:
        """Make `help` show the fields in place of the function's `**options`."""
        signature = inspect.signature(function)
        parameters = [one for one in signature.parameters.values() if one.kind != one.VAR_KEYWORD]
        described = inspect.getdoc(function) or ""
        for field in fields(cls):
            if (flag := flag_of(field)) and field.name not in signature.parameters:
                kind = inspect.Parameter.KEYWORD_ONLY
                parameters.append(inspect.Parameter(field.name, kind, default=field.default))
                default = f" Default: {flag.unset}." if flag.unset else ""
                described += f"\n    {field.name}: {flag.meaning}{default}"
        function.__signature__, function.__doc__ = signature.replace(parameters=parameters), described

    def keywords(self) -> dict[str, Any]:
        """The options that differ from their defaults. A value may be a frame, which `!=` cannot judge."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {
            field.name: value
            for field, value in values
            if type(value) is not type(field.default) or value != field.default
        }


def flag_of(field: Field[Any]) -> Flag | None:
    return field.metadata.get("flag")
