"""The graph that autograd records, as far as it is certain, and the ways in which `backward` fails on it.

A missing step, edge or alias can only hide an error. What changes after a step is recorded lives in a
store. The interpreter carries out the op's `writes` to it, so that they follow its branches.
"""

from collections.abc import Iterator, Sequence

from ...dims import ZERO, Dim, SizeOrigin
from ...syntax.spans import FileSpan
from ...values import CONTIGUOUS, FALSE, TRUE, Int, Tensor, Value
from .op import Op

Store = dict[str, Value]
_UNCHANGED = Int(ZERO)

# By an op's name in lower case without underscores, so that a layer and its function are one entry.
_SAVES_RESULT = frozenset({"relu", "sigmoid", "tanh", "exp", "sqrt", "rsqrt", "softmax", "logsoftmax"})
_SAVES_INPUT = frozenset({
    "sin", "cos", "log", "abs", "square", "gelu", "layernorm", "batchnorm1d", "batchnorm2d", "batchnorm3d",
})  # fmt: skip
# These save one operand for the gradient of the other.
_SAVES_FACTORS = frozenset({"*", "mul", "linear", "conv1d", "conv2d", "conv3d", "mm", "bmm"})
_SAVES_SOMETHING = _SAVES_RESULT | _SAVES_INPUT | _SAVES_FACTORS - {"*", "mul"} | {
    "@", "matmul", "embedding", "mseloss", "l1loss", "crossentropy", "crossentropyloss", "nllloss", "bceloss",
    "binarycrossentropy", "lstm", "gru", "rnn", "lstmcell", "grucell", "rnncell", "maxpool2d",
}  # fmt: skip


class Storage:
    """A tensor's storage. The store counts the changes made to it in place."""

    __slots__ = ("changed_at", "store")

    def __init__(self) -> None:
        self.store: Store = {"version": _UNCHANGED}
        self.changed_at: SizeOrigin | None = None

    @property
    def version(self) -> int | None:
        version = self.store["version"]
        return version.dim.value if isinstance(version, Int) else None


class Step:
    """The op that made a tensor. `saved` has what it needs for its gradient, with the version then."""

    __slots__ = ("freed_at", "location", "memory", "op", "parents", "saved", "store", "views_leaf")

    def __init__(self, op: str, location: FileSpan | None, parents: list["Step"]) -> None:
        self.op, self.location = op, location
        self.parents = parents
        self.memory = Storage()
        self.saved: list[tuple[Storage, int | None]] = []
        self.store: Store | None = None
        self.freed_at: SizeOrigin | None = None
        self.views_leaf = False


def record(op: Op, sources: Sequence[Tensor]) -> Step:
    name = op.short_name
    parents = [source.history for source in sources if isinstance(source.history, Step)]
    step = Step(name, op.site.location, parents)
    name = name.lower().replace("_", "")
    trains_only_bias = name == "linear" and not any(source.requires_grad for source in sources[:2])
    if name in _SAVES_SOMETHING and not trains_only_bias:
        step.store = {"freed": FALSE}
    saved: list[object] = []
    if name in _SAVES_RESULT:
        saved = [step]
    elif op.site.modes.autocast is not False:
        return step  # what is saved may be a cast copy
    elif name in _SAVES_INPUT:
        saved = [sources[0].history]
    elif name in _SAVES_FACTORS and len(sources) > 1:
        pairs = (sources[0], sources[1]), (sources[1], sources[0])
        saved = [own.history for own, other in pairs if other.requires_grad and own.layout == CONTIGUOUS]
    step.saved = [(made.memory, made.memory.version) for made in saved if isinstance(made, Step)]
    return step


def saves_a_copy(made: Tensor) -> Tensor:
    """For an op that pads its input first, so that what it saves is safe from later changes."""
    if isinstance(made.history, Step):
        made.history.saved = []
    return made


def overwrite(op: Op, target: Tensor, computed: Tensor | None) -> Step | None:
    """Counts a change in place, and gives the step that the target comes from afterwards."""
    old = target.history if isinstance(target.history, Step) else None
    new = computed.history if computed and isinstance(computed.history, Step) else None
    version = old.memory.version if old else None
    if old and version is not None:
        version += 1
        old.memory.changed_at = op.origin("the tensor is changed in place here")
        op.writes += ((old.memory.store, "version", Int(Dim(version))),)
    if old and new and new is not old:
        # An op in place saves a copy of what it overwrites, and its result under the new version.
        keeps_result = any(memory is new.memory for memory, _ in new.saved)
        new.memory = old.memory
        new.saved = [(old.memory, version)] if keeps_result else []
    return new or old


def _steps(last: Step) -> Iterator[Step]:
    seen, pending = {last}, [last]
    while pending:
        step = pending.pop()
        yield step
        fresh = [parent for parent in dict.fromkeys(step.parents) if parent not in seen]
        seen.update(fresh)
        pending += fresh


def run_backward(op: Op, loss: Tensor, retained: bool | None) -> None:
    freed = []
    for step in _steps(loss.history) if isinstance(loss.history, Step) else ():
        name, location = f"`{step.op}`", step.location
        if step.store and step.store["freed"] == TRUE:
            message = (
                f"an earlier `backward` has freed the part of the graph that "
                f"{op.label(loss)} shares with it: "
                "add the losses, detach the shared tensor, or pass `retain_graph=True` the first time"
            )
            notes = filter(None, (step.freed_at, SizeOrigin(location, f"both go through this {name}")))
            op.report("backward-twice", message, notes=notes, anchored=True)
        for memory, version in step.saved:
            if version is not None and memory.version not in (None, version):
                message = f"`backward` needs a tensor that {name} saved, but it was changed in place since"
                notes = filter(None, (memory.changed_at, SizeOrigin(location, f"{name} saves it here")))
                op.report("inplace-breaks-backward", message, notes=notes, anchored=True)
        if step.store and retained is False:
            step.freed_at = op.origin("the graph is freed here")
            freed.append((step.store, "freed", TRUE))
    op.writes += tuple(freed)
