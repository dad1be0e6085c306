"""What a trace can say. These classes are the stored format: see docs/trace-format.md.

Released traces must keep opening, so a field is never renamed, retyped or given another default, and a new
field has a default. Any other change needs a new FORMAT_VERSION and a migration in the reader.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from tensorsight.trace.metrics import GRAD_NORM, Metric

FORMAT_VERSION = 1

State = Literal["ok", "inf", "nan"]
Phase = Literal["input", "forward", "backward", "optimizer"]
ChecksumKind = Literal["data", "weight", "buffer", "input", "output", "gradient", "weight gradient"]


@dataclass(frozen=True, slots=True)
class Location:
    """A line of source, counted from 1. `code` is its stripped text, which finds it again after edits."""

    file: str
    line: int
    function: str = ""
    code: str = ""


@dataclass(frozen=True, slots=True)
class TensorInfo:
    """A tensor without its data. `min` and `max` are None where they were not measured."""

    shape: tuple[int | None, ...]
    dtype: str
    device: str
    name: str = ""
    requires_grad: bool = False
    min: float | None = None
    max: float | None = None
    nan_count: int | None = None
    inf_count: int | None = None


@dataclass(frozen=True, slots=True)
class Header:
    """The first line of every log."""

    version: int
    run: str
    started: float
    rank: int = 0
    world_size: int = 1
    argv: tuple[str, ...] = ()
    cwd: str = ""
    host: str = ""
    pid: int = 0
    python: str = ""
    torch: str = ""
    tensorsight: str = ""


@dataclass(frozen=True, slots=True)
class Layer:
    """A module, written before the first sample that mentions it. A later record of an id replaces it."""

    id: int
    name: str  # the dotted path from its root; a root is named after its class
    cls: str
    parent: int | None = None
    parameters: int = 0  # elements, those of its children included
    called: Location | None = None  # the innermost line outside torch that calls it
    defined: Location | None = None  # its `forward`, unless that is torch's own
    settings: dict[str, Any] = field(default_factory=dict)  # plain attributes, such as `n_head`
    variable: str | None = None  # for a root, what the user's code calls it
    instance: int = 0  # for a root, how many earlier ones were called the same


@dataclass(frozen=True, slots=True)
class Histogram:
    """Finite elements, counted in equal bins from the least of them to the greatest."""

    low: float
    high: float
    counts: tuple[int, ...] = ()
    exact: bool = False  # every element was counted, and not only a subsample


@dataclass(frozen=True, slots=True)
class LayerSample:
    """One layer in one sampled step."""

    layer: int
    inputs: tuple[TensorInfo, ...] = ()
    outputs: tuple[TensorInfo, ...] = ()
    calls: int = 1
    forward: State = "ok"  # of its outputs
    backward: State = "ok"  # of the gradients of its outputs and parameters
    output_grad: TensorInfo | None = None
    output_grad_norm: float | None = None
    grad_norm: float | None = None  # over its parameters, those of its children included
    metrics: dict[str, float] = field(default_factory=dict)  # by name, those without a field of their own
    histogram: Histogram | None = None  # of the elements that the output's mean, std and shares are of

    def value(self, name: str) -> float | None:
        """The metric of that name, or None if it was not measured."""
        return self.metrics.get(name, getattr(self, name, None))

    def is_estimate(self, metric: Metric) -> bool:
        """Whether its value may come from a subsample."""
        is_whole = self.histogram is not None and self.histogram.exact
        return metric.of == "update" or (metric.of == "distribution" and not is_whole)

    def shown(self, metric: Metric = GRAD_NORM) -> float | None:
        """The value for a metric's column, which is that of its fallback if the layer lacks the metric."""
        return self.value(metric.fallback if self.value(metric.name) is None else metric.name)


@dataclass(frozen=True, slots=True)
class Sample:
    """The layers of one step, in the order in which their calls began."""

    step: int
    time: float
    layers: tuple[LayerSample, ...] = ()
    models: tuple[int, ...] = ()  # the roots of those layers
    untrained: tuple[int, ...] = ()  # those of them that this step's optimizer did not update
    inference: bool = False  # no backward followed these calls


@dataclass(frozen=True, slots=True)
class Point:
    """One training step. The points of one `optimizer` and `instance` are a curve."""

    step: int
    time: float
    loss: float | None = None  # the sum of the unscaled losses whose backward passes fed this update
    grad_norm: float | None = None
    optimizer: str | None = None  # as the user's code names it, else its class
    update: int | None = None  # that optimizer's own count of steps, from 0
    lr: float | None = None  # of its first group
    instance: int = 0  # how many earlier optimizers had that name; without one, earlier models that trained


@dataclass(frozen=True, slots=True)
class Validation:
    """The mean loss over a round of calls without gradients. A `name` and an `instance` make a curve."""

    step: int
    time: float
    loss: float
    name: str = ""  # tells the curves of one run apart
    instance: int = 0
    batches: int = 1


@dataclass(frozen=True, slots=True)
class Memory:
    """The bytes in use on a device, after a sampled pass. On the CPU, those of the whole process."""

    step: int
    time: float
    device: str
    used: int
    peak: int | None = None  # the most so far
    saved: int | None = None  # what the pass had saved for its backward, which has since been freed


@dataclass(frozen=True, slots=True)
class Setup:
    """The seed, versions, commit, optimizer settings and so on, by name. Later records add to it."""

    facts: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Checksum:
    """One tensor of a pass. Its `module` is the layer whose own code made it, or empty for the loop."""

    kind: ChecksumKind
    name: str  # "bias", "output 0" or "input 0 of fc"
    model: int | None = None  # the root of that layer
    module: str = ""
    shape: tuple[int | None, ...] = ()
    dtype: str = ""
    values: tuple[float, ...] = ()  # its norm, its sum over the root of its size, and three signed sums
    same_as: int | None = None  # in place of those three: the index of an earlier item, whose tensor it is


@dataclass(frozen=True, slots=True)
class Checksums:
    """A pass of one of the first steps, with its tensors in the order in which they were computed."""

    step: int
    call: int  # it began with this call of a model, from 1; from -1 downwards for those without gradients
    items: tuple[Checksum, ...] = ()


@dataclass(frozen=True, slots=True)
class Hop:
    """An op that carried the bad value on its way from the source to what it spoiled."""

    op: str
    location: Location | None = None
    module: str | None = None


@dataclass(frozen=True, slots=True)
class NanSource:
    """Where a first NaN was born. A later record of the same `number` in the same log refines it."""

    step: int
    phase: Phase
    file: str | None = None
    line: int | None = None
    op: str | None = None
    module: str | None = None
    rank: int = 0
    reproduced: bool = False  # the op was seen making the value
    inherited: bool = False  # the value reached this rank from another one
    time: float = 0.0
    code: str = ""  # the stripped text of the line
    stack: tuple[Location, ...] = ()  # the user's frames, outermost first
    operands: tuple[TensorInfo, ...] = ()
    result: TensorInfo | None = None
    first_index: tuple[int, ...] | None = None
    path: tuple[Hop, ...] = ()
    spoiled: str = ""  # "the loss", "the gradient of fc.weight"
    cause: str = ""
    fix: str = ""
    note: str = ""  # why the op was not reproduced, or another limit of this report
    batch_file: str | None = None
    number: int = 0  # how many models had failed before this one, independently of it
    layer: int | None = None  # the id of `module`, whose name may be that of another model's layer too
    label: str = ""  # `module` by way of its model's variable, if that differs: `q1.fc`
    born: Location | None = None  # of bad data: the code that made it, where there is evidence
    sample: str | None = None  # of bad data: its index in the data set, as Python writes it

    @property
    def location(self) -> Location | None:
        if self.file is None or self.line is None:
            return None
        return Location(self.file, self.line, code=self.code)


@dataclass(frozen=True, slots=True)
class Clue:
    """A further line that had a part in a crash."""

    label: str  # "needed by"
    what: str  # "sigmoid in mlp"
    location: Location | None = None


@dataclass(frozen=True, slots=True)
class Holding:
    """Memory that was in use when an allocation failed."""

    kind: str  # "weights", "gradients", "optimizer state", "saved for backward" and so on
    size: int  # in bytes
    name: str = ""  # of a layer or a variable, whose share this is of that kind's total


@dataclass(frozen=True, slots=True)
class Crash:
    """An error about tensors, their graph or memory that ended the run."""

    step: int
    error: str  # the exception's class
    message: str
    location: Location | None = None
    op: str | None = None
    module: str | None = None
    operands: tuple[TensorInfo, ...] = ()
    stack: tuple[Location, ...] = ()
    label: str = ""  # as in NanSource
    made_from: tuple[TensorInfo, ...] = ()  # the variables behind operands that were not seen themselves
    cause: str = ""
    fix: str = ""
    note: str = ""  # a limit of this report
    clues: tuple[Clue, ...] = ()
    requested: int | None = None  # the bytes that could not be allocated
    held: tuple[Holding, ...] = ()


@dataclass(frozen=True, slots=True)
class Finding:
    """Something unhealthy about the gradients or the training loop."""

    code: str
    step: int
    message: str
    module: str | None = None
    location: Location | None = None
    fix: str = ""
    label: str = ""  # as in NanSource
    evidence: dict[str, str] = field(default_factory=dict)  # sentences, each under a word that heads it
    batch_file: str | None = None


@dataclass(frozen=True, slots=True)
class Limits:
    """A gradient norm below `low` is vanishing, and one above `high` exploding. The last record holds."""

    low: float = 1e-7
    high: float = 1e3


@dataclass(frozen=True, slots=True)
class Cell:
    """The notebook cell behind a file name that a kernel made up. Its line is the file's line + `offset`."""

    file: str
    source: str
    cell_id: str | None = None
    notebook: str | None = None
    label: str = ""  # "In[3]"
    offset: int = 0


@dataclass(frozen=True, slots=True)
class SizeRange:
    """The least and the greatest size of each axis, over the shapes of one rank."""

    low: tuple[int, ...] = ()
    high: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class ObservedVariable:
    """All that a name or a chain of attributes was at one place. Columns count code points from 0."""

    line: int
    column: int
    end_column: int
    role: str  # "parameter", "target", "use" or "return"
    shapes: tuple[SizeRange, ...]
    dtypes: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    requires_grad: bool | None = None  # None if it varied
    contiguous: bool | None = None


@dataclass(frozen=True, slots=True)
class ObservedFunction:
    """`calls` has some distinct calls: the shape of each variable, or None if it had none or several."""

    name: str
    first_line: int  # of its body
    last_line: int
    order: int  # grows with the time of its first call
    in_model: bool  # it ran only within a module's `__init__` or `forward`
    variables: tuple[ObservedVariable, ...] = ()
    calls: tuple[tuple[tuple[int, ...] | None, ...], ...] = ()


@dataclass(frozen=True, slots=True)
class ObservedFile:
    file: str
    fingerprints: tuple[int, ...]  # one for each line
    functions: tuple[ObservedFunction, ...] = ()
    is_cell: bool = False


@dataclass(frozen=True, slots=True)
class ObservedCall:
    """The first call of a class of module, and how that module was built."""

    file: str
    cls: str
    order: int
    outermost: bool  # neither built nor called by another module
    arguments: dict[str, Any] = field(default_factory=dict)  # of its constructor
    attributes: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Observed:
    """The tensor variables of the first steps. A later record replaces it, unless it is `final`."""

    step: int
    final: bool = False
    files: tuple[ObservedFile, ...] = ()
    modules: tuple[ObservedCall, ...] = ()


@dataclass(frozen=True, slots=True)
class End:
    """The last line of a log whose process was not killed."""

    time: float
    steps: int
    error: str | None = None  # the exception's class or "exit 3", if the run failed
    dropped: int = 0  # samples lost because the disk fell behind
    message: str = ""  # of that exception
    location: Location | None = None  # the user's line at which it was raised


@dataclass(frozen=True, slots=True)
class Covers:
    """The last line of a snapshot: it sums up this many bytes of the log."""

    size: int


Record = (
    Header
    | Layer
    | Sample
    | Point
    | Validation
    | Memory
    | Setup
    | Checksums
    | NanSource
    | Crash
    | Finding
    | Limits
    | Cell
    | Observed
    | End
    | Covers
)

# A line's `type` is its class's name, so that name is part of the format too.
RECORD_TYPES = {"nan" if cls is NanSource else cls.__name__.lower(): cls for cls in get_args(Record)}
# These have types of their own, which earlier releases pass over. Else they would take them for replacements.
LATER_NAN, INFERENCE = "later_nan", "inference"
