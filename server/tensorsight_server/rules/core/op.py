"""One application of a rule: its arguments, and what it finds on the way.

Every problem goes through `Op.report`, which keeps two promises: nothing is reported from a guess, and
one call gives at most one problem.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NoReturn

from ...dims import DIFFERENT, EQUAL, Dim, OriginKind, SizeOrigin, Symbol, cases, compare, less
from ...values import Facts, Seq, Shape, Tensor, Unknown, Value
from .records import CALLEE, Fix, Key, OpSite, Problem
from .wording import describe, describe_shape, explain

_LONGEST_QUOTE = 40


class Unsure(Exception):
    """The rule cannot go on. Its result is unknown, for this reason."""


class Op:
    """What a rule is given: the call's arguments, and methods that compare sizes and report problems."""

    __slots__ = (
        "args", "case", "culprits", "dictated", "facts", "inputs", "kwargs", "name", "numpy",
        "positional", "problems", "rank_is_guess", "replaced", "site", "updated", "writes",
    )  # fmt: skip

    def __init__(self, site: OpSite, name: str, args: Sequence[Value], kwargs: Mapping[str, Value]) -> None:
        self.site = site
        self.name = name
        self.args = args
        self.kwargs = kwargs
        self.numpy = False
        self.inputs: list[Tensor] = []
        self.problems: list[Problem] = []
        self.culprits: tuple[Dim, ...] = ()  # the sizes that its error rests on
        self.dictated: tuple[Tensor, Dim, Dim] | None = None  # the first input and sizes given to `expect`
        self.facts = Facts()
        self.updated: Value | None = None
        self.replaced: tuple[
            tuple[Tensor, Tensor], ...
        ] = ()  # other tensors that changed, and their new state
        self.writes: tuple[tuple[dict[str, Value], str, Value], ...] = ()  # to autograd's stores
        # Set when the rule counts axes, so that a wrong guess of the rank would spoil every size.
        self.positional = False
        self.rank_is_guess = False
        self.case: tuple[Symbol, int] | None = None

    @property
    def guessed(self) -> bool:
        return self.rank_is_guess or any(tensor.guessed for tensor in self.inputs)

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def subject(self) -> str:
        """What to call the op in a message."""
        text = self.site.text(CALLEE) if self.name.startswith("torch.nn.") else None
        return f"`{text if _is_short(text) else self.short_name}`"

    def origin(self, note: str | OriginKind, factors: tuple[Dim, ...] = ()) -> SizeOrigin:
        here = self.site.location
        return SizeOrigin(here, note, factors) if isinstance(note, str) else SizeOrigin.of_kind(here, note)

    def stamp(self, dim: Dim, note: str | OriginKind) -> Dim:
        return dim if dim.origin else dim.at(self.origin(note))

    def name_size(self, dim: Dim, label: str) -> Dim:
        """A size without a name takes the one that a pattern gives to its axis."""
        if not dim.is_anonymous:
            return dim
        return dim.named(label, self.origin("is named by this pattern"), self.site.owner)

    def settle_rank(self) -> None:
        """For a result whose rank holds whatever was guessed of the inputs. Report problems first."""
        self.inputs.clear()
        self.rank_is_guess = False

    def shape(self, tensor: Tensor) -> Shape:
        return self.facts.shape(tensor.shape) if self.facts else tensor.shape

    def key_of(self, value: Value | None) -> Key | None:
        arguments: list[tuple[Key, Value]] = [*enumerate(self.args), *self.kwargs.items()]
        return next((key for key, argument in arguments if argument is value), None)

    def text(self, value: Value) -> str | None:
        key = self.key_of(value)
        return text if key is not None and _is_short(text := self.site.text(key)) else None

    def label(self, value: Value) -> str:
        """What to call an argument in a message."""
        if text := self.text(value):
            return f"`{text}`"
        key = self.key_of(value)
        if key is not None:
            return f"`{key}`" if isinstance(key, str) else f"argument {key + 1}" if key else "the input"
        for position, argument in enumerate((*self.args, *self.kwargs.values())):
            for index, item in enumerate(argument.items if isinstance(argument, Seq) else ()):
                if item is value:
                    text = self.site.item_text(position, index)
                    return f"`{text}`" if _is_short(text) else f"item {index}"
        return f"a weight of {self.subject}" if self.name.startswith("torch.nn.") else "the tensor"

    def shown(self, tensor: Tensor) -> str:
        return f"{self.label(tensor)} (shape {describe_shape(self.shape(tensor))})"

    def method_fix(self, value: Value, call: str) -> Fix | None:
        """Appends a method call to an argument, in brackets if it would otherwise bind to a part of it."""
        key = self.key_of(value)
        if key is None or (location := self.site.locate(key)) is None:
            return None
        return Fix(f"Add `.{call}`", location, ("{}." if self.site.is_primary(key) else "({}).") + call)

    def report(
        self,
        code: str,
        message: str,
        at: Value | None = None,
        sizes: Iterable[Dim] = (),
        *,
        notes: Iterable[SizeOrigin] = (),
        fix: Fix | None = None,
        severity: Literal["error", "warning"] = "error",
        anchored: bool = False,
    ) -> None:
        """`sizes` are those that the problem rests on. An `anchored` one holds whatever the inputs' rank."""
        case, self.case = self.case, None
        sizes = tuple(sizes)
        if any(size.guessed for size in sizes) or (self.guessed and not anchored):
            return
        if self._may_be_no_tensor():
            return
        if self.problems and (severity == "warning" or self.problems[0].severity == "error"):
            return
        related = [note for size in sizes if (note := explain(size))] + list(notes)
        if case:
            root, value = case
            message += f", when {root.label or 'the size'} is {value}"
            if root.origin:
                related.append(
                    SizeOrigin(root.origin.location, f"it is {value} at times: {root.origin.note}")
                )
        unique, self.culprits = tuple(dict.fromkeys(related)), sizes if severity == "error" else ()
        self.problems[:] = [Problem(code, severity, message, self.key_of(at), unique, fix, case and case[0])]

    def _may_be_no_tensor(self) -> bool:
        """An input of which nothing is known may be an array or a tuple, whose methods take other things."""
        receivers = self.args[:1] if self.name.startswith("Tensor.") or self.name == "[]" else self.args[:2]
        return not self.name.startswith(("torch.", "numpy.", "einops.", "ndarray.")) and any(
            isinstance(value, Tensor)
            and value.rest
            and len(value.shape) == 1
            and not (value.dtype or value.device)
            for value in receivers
        )

    def refuse(self, code: str, message: str, at: Value | None = None, sizes: Iterable[Dim] = ()) -> NoReturn:
        """Reports a problem after which nothing can be said of the result."""
        self.report(code, message, at, sizes)
        raise Unsure(
            message if self.problems else f"the arguments of {self.subject} do not fit what was guessed"
        )

    def differ(self, left: Dim, right: Dim) -> bool:
        """Whether two sizes are proven to differ: always, or for some value that a varying size takes."""
        verdict = compare(left, right)
        if verdict is EQUAL or verdict is DIFFERENT:
            return verdict is DIFFERENT
        for root, value, (first, second) in cases(left, right):
            if first != second:
                self.case = root, value
                return True
        return False

    def clashes(self, left: Iterable[Dim], right: Iterable[Dim]) -> list[Dim]:
        """The sizes that differ between two shapes, compared from the left."""
        return [size for pair in zip(left, right, strict=False) if self.differ(*pair) for size in pair]

    def require_shape(self, tensor: Tensor, wanted: Sequence[Dim], role: str, hint: str = "") -> None:
        """For an argument whose whole shape the others dictate. One of unknown rank passes."""
        if (dims := tensor.dims) is not None and (
            (culprits := self.clashes(dims, wanted)) or len(dims) != len(wanted)
        ):
            shape = describe_shape(tuple(wanted))
            message = f"{self.subject} needs {role} of shape {shape}, but has {self.shown(tensor)}"
            if not tensor.guessed:
                self.report("size-mismatch", message + hint, tensor, culprits)

    def learn(self, dim: Dim, known: Dim) -> bool:
        root = dim.symbol
        if root is None or not root.free or root in self.facts.sizes or known.is_anonymous:
            return False
        self.facts.learn_size(root, known.as_guess())
        return True

    def unify(self, left: Dim, right: Dim) -> Dim:
        """The better way to write two sizes that must be equal."""
        if left.form != right.form and not self.learn(right, left):
            self.learn(left, right)
        if left.is_anonymous and not right.is_anonymous:
            return right
        return right if isinstance(right.form, int) and not isinstance(left.form, int) else left

    def require_equal(self, left: Dim, right: Dim, what: str, first: Tensor, second: Tensor) -> Dim:
        """`left` is a size of `first`, and `right` one of `second`."""
        if left is right:
            return left
        if not self.differ(left, right):
            return self.unify(left, right)
        self.report(
            "size-mismatch",
            f"{self.subject} needs equal {what}, but {self.shown(first)} has {describe(left)} "
            f"and {self.shown(second)} has {describe(right)}",
            second,
            (left, right),
        )
        return left.as_guess()

    def expect(self, tensor: Tensor, actual: Dim, expected: Dim, noun: str, hint: str = "") -> Dim:
        """For a size that a layer or its weight dictates."""
        self.dictated = self.dictated or (tensor, actual, expected)
        if not self.differ(actual, expected):
            self.learn(actual, expected)
            return (
                actual
                if actual.form == expected.form or expected.is_anonymous
                else self._dictated(actual, expected)
            )
        noun = noun.removesuffix("s") if expected.form == 1 else noun
        self.report(
            "size-mismatch",
            f"{self.subject} expects {describe(expected)} {noun}, but {self.label(tensor)} has "
            f"{describe(actual)} (shape {describe_shape(self.shape(tensor))}){hint}",
            tensor,
            (expected, actual),
            anchored=not self.positional,
        )
        return expected.as_guess()

    @staticmethod
    def _dictated(actual: Dim, expected: Dim) -> Dim:
        return (
            actual if actual.name and not actual.is_anonymous and actual.form != actual.spelling else expected
        )

    def require_at_least(self, dim: Dim, least: Dim | int, message: str, at: Value | None = None) -> None:
        if less(dim, least):
            self.report("size-mismatch", message, at, (dim, least) if isinstance(least, Dim) else (dim,))

    def unsure(self, value: Value, what: str) -> NoReturn:
        """Gives up because of this argument, passing on its own reason if it has one."""
        if isinstance(value, Unknown):
            raise Unsure(value.reason)
        if isinstance(value, Tensor) and value.rest and value.rest.reason:
            raise Unsure(value.rest.reason)
        raise Unsure(f"`{self.short_name}` needs to know {what}")


def _is_short(text: str | None) -> bool:
    return text is not None and 0 < len(text) <= _LONGEST_QUOTE and "\n" not in text
