"""Let a command take a group of options as one parameter."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from typing import Annotated, Any, get_args, get_origin

from tapecast.errors import naming_flags
from tapecast.outputs import own_inputs
from tapecast.terminal import filtered_output


@dataclass(frozen=True)
class Parsed:
    """Marks a field whose typed text goes through `parse` on its way to the Python call."""

    parse: Callable[[Any], Any]


class Without:
    """Marks a group of which a command leaves some out: `Annotated[Reading, Without("every")]`."""

    def __init__(self, *names: str) -> None:
        self.names = names


@dataclass(frozen=True)
class OptionGroup:
    """Each field is one option, and is named after its keyword in Python."""

    def keywords(self) -> dict[str, Any]:
        """The options that differ from their defaults, for the Python call."""
        chosen = {}
        for field in fields(self):
            if (value := getattr(self, field.name)) != field.default:
                marks = [mark for mark in get_args(field.type) if isinstance(mark, Parsed)]
                chosen[field.name] = marks[0].parse(value) if marks else value
        return chosen


def expanded(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it, with a parameter for each field of each group.

    While it runs, its errors name flags, its output is filtered, and its inputs cannot be replaced.
    """
    parameters: list[inspect.Parameter] = []
    groups: dict[str, tuple[type[OptionGroup], list[str]]] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        hint = parameter.annotation
        group, *marks = get_args(hint) if get_origin(hint) is Annotated else [hint]
        if isinstance(group, type) and issubclass(group, OptionGroup):
            left_out = {name for mark in marks for name in mark.names}
            members = [
                one for one in inspect.signature(group).parameters.values() if one.name not in left_out
            ]
            groups[name] = group, [member.name for member in members]
            parameters += members
        else:
            parameters.append(parameter)

    @wraps(command)
    def run(**values: Any) -> None:
        for name, (group, members) in groups.items():
            values[name] = group(**{member: values.pop(member) for member in members})
        with naming_flags(), filtered_output(), own_inputs():
            command(**values)

    flat = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run
