"""The plain records that an analysis is given and gives back."""

from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Literal, NamedTuple

from ...dims import Dim, SizeOrigin
from ...rules.core.records import Problem
from ...syntax.spans import FileSpan, Span
from ...values import Value


class Role(Enum):
    """What kind of expression an entry is for."""

    TARGET = "target"
    PARAMETER = "parameter"
    NAME = "name"
    ATTRIBUTE = "attribute"
    EXPRESSION = "expression"
    RETURN = "return"
    STAGE = "stage"  # a layer of an nn.Sequential, where it is built; the value is what it puts out


@dataclass(slots=True, unsafe_hash=True)
class ModuleInfo(Value):
    """Any nn.Module. `settings` is the text of a built-in layer's main arguments."""

    name: str
    parameters: Dim | None
    settings: str = ""


class Instance(NamedTuple):
    """A value in one call. Only those `from_script` or `from_run` may give a line of sizes."""

    value: Value
    caller: FileSpan | None
    from_script: bool
    from_run: bool = False


@dataclass(slots=True, frozen=True)
class ShapeEntry:
    """What an expression is. Within one function, a name in `value` always stands for the same size."""

    span: Span
    role: Role
    label: str
    function: str
    value: Value
    instances: tuple[Instance, ...]
    letters: tuple[str, ...]  # the names in `value` that the code does not give
    formulas: dict[str, str]  # what the short names in `value` stand for
    guess: str | None  # what was assumed, if anything
    takes_defaults: bool  # no call was found, so flags and options were left at their defaults


@dataclass(slots=True, frozen=True)
class Report:
    """A failure that is certain, or a warning, before the user's settings and ignore comments apply."""

    code: str
    severity: Literal["error", "warning"]
    message: str
    location: FileSpan
    notes: tuple[SizeOrigin, ...]  # each has a location
    calls: tuple[FileSpan, ...]  # outermost first
    problem: Problem


@dataclass(slots=True, frozen=True)
class ObservedModule:
    """A module that a real run called. Its constructor's arguments may be missing, in part or wholly."""

    path: Path
    class_name: str
    arguments: dict[str, Value]
    attributes: dict[str, Value]
    inputs: dict[str, Value]  # of `forward`, by name


@dataclass(slots=True, eq=False)
class LiveModule(Value):
    """A module or another object in a real process. `class_name` is qualified: `__main__.Net`."""

    class_name: str
    settings: dict[str, Value]
    children: dict[str, "LiveModule"]
    tensors: dict[str, Value]


@dataclass(slots=True, unsafe_hash=True)
class LiveName(Value):
    """A class or a function in a real process, by its qualified name: `torch.nn.LayerNorm`."""

    name: str


@dataclass(slots=True, frozen=True)
class Seeds:
    """What a real run or a live kernel has seen, for an analysis to start from."""

    modules: tuple[ObservedModule, ...] = ()
    variables: dict[str, Value] = field(default_factory=dict)  # globals that exist before the file runs
    line: int = 1  # the code before it defines the classes of those globals
