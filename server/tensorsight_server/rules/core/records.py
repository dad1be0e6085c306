"""What passes between the interpreter and the rules."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from ...dims import SizeOrigin, Symbol
from ...syntax.spans import FileSpan
from ...values import CPU, DTYPES, Device, DType

# An argument's position or keyword. A method's receiver, and an operator's left side, is position 0.
Key: TypeAlias = int | str
CALLEE: Key = "()"


@dataclass(slots=True)
class TorchModes:
    """torch's global state at a call. None means "not known", except that `autocast` is off when False."""

    grad_enabled: bool | None = True
    autocast: DType | Literal[False] | None = False
    default_dtype: DType | None = DTYPES["float32"]
    default_device: Device | None = CPU
    training: bool | None = None  # of the layer that is called
    needs_gpu: bool = False  # the code has checked that there is one, so "cuda or cpu" is cuda


class OpSite:
    """One call in the source. The interpreter overrides the methods, which are rarely called."""

    __slots__ = ("location", "modes")

    def __init__(self, location: FileSpan | None = None, modes: TorchModes | None = None) -> None:
        self.location = location
        self.modes = modes or TorchModes()

    @property
    def owner(self) -> object:
        """The owner of the names that a pattern gives to sizes."""
        return None

    def text(self, key: Key) -> str | None:
        """The source text of an argument, or of the `CALLEE`."""
        return None

    def item_text(self, key: Key, index: int) -> str | None:
        """The source text of an item of an argument that is written as a list or a tuple."""
        return None

    def locate(self, key: Key) -> FileSpan | None:
        """Where an argument, or the `CALLEE`, is written."""
        return None

    def is_primary(self, key: Key) -> bool:
        """Whether `.method()` after an argument would apply to all of it."""
        return False

    def method_name(self) -> FileSpan | None:
        """Where the name of the method is written, in a call such as `x.view(-1)`."""
        return None


class Fix(NamedTuple):
    """A repair that is certain: replace the text at `location`, which is `{}` in the template."""

    title: str
    location: FileSpan
    template: str


class Problem(NamedTuple):
    """`argument` is what to underline, or None for the whole call.

    With `only_for`, the call fails for some values of that varying size, not all. Code that has tested the
    size may never get here with those values, so the interpreter must then drop the problem.
    """

    code: str
    severity: Literal["error", "warning"]
    message: str
    argument: Key | None = None
    notes: tuple[SizeOrigin, ...] = ()
    fix: Fix | None = None
    only_for: Symbol | None = None
