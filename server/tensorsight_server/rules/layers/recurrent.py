"""RNN, GRU and LSTM, their cells, and packed sequences."""

from ...dims import Dim, unknown_size
from ...values import CPU, NONE, Const, DType, Seq, Tensor, Unknown, Value
from ..core.arguments import as_size, is_none, require_one_each, to_bool, to_tensor
from ..core.axes import Dims, exactly, leading, one_of
from ..core.op import Op
from ..core.promotion import INT64, require_dtype, same_dtype
from ..core.registry import rule
from ..core.results import result
from ..ops.joining import pad_sequence
from .registry import LayerSettings, layer

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_STACK = "bias=True batch_first=False dropout=0.0 bidirectional=False"
_PACKED = ("data", "batch_sizes", "sorted_indices", "unsorted_indices")
_MOST_LAYERS = 64


def _add_gates(s: LayerSettings, suffix: str, inputs: Dim, state: Dim) -> None:
    gates = s.size("hidden_size") * _GATES[s.class_name.removesuffix("Cell")]
    s.add("weight_ih" + suffix, (gates, inputs))
    s.add("weight_hh" + suffix, (gates, state))
    for name in ("bias_ih", "bias_hh") if s.flag("bias") is not False else ():
        s.add(name + suffix, (gates,), s.flag("bias"))


def _output_size(s: LayerSettings) -> Dim:
    return s.size("hidden_size") if s.flag("proj_size") is False else s.size("proj_size")


def _directions(s: LayerSettings) -> Dim:
    both = s.flag("bidirectional")
    return unknown_size() if both is None else Dim(1 + both)


def _build_stack(op: Op, s: LayerSettings) -> None:
    depth, directions, width = s.size("num_layers").value, _directions(s), _output_size(s)
    known = depth is not None and depth <= _MOST_LAYERS and directions.value is not None
    for level in range(depth or 1 if known else 1):
        for suffix in (f"_l{level}", f"_l{level}_reverse")[: directions.value or 1]:
            _add_gates(s, suffix, width * directions if level else s.size("input_size"), width)
            if s.flag("proj_size"):
                s.add("weight_hr" + suffix, (width, s.size("hidden_size")))
    if not known:
        s.layer.tensors["all_weights"] = Unknown("the number of layers is not known")


def _check_state(op: Op, state: Value, wanted: Dims, hint: str = "") -> None:
    if is_none(state):
        return
    tensor = to_tensor(op, state)
    dims = exactly(op, tensor, len(wanted)) if tensor.rank is None else tensor.dims or ()
    if len(dims) == len(wanted) and not op.clashes(dims, wanted):
        for size, expected in zip(dims, wanted, strict=True):
            op.learn(size, expected)
    else:
        hint = hint if len(dims) == len(wanted) == 3 and op.differ(dims[1], wanted[1]) else ""
        op.require_shape(tensor, wanted, "a state", hint)


def _run(
    op: Op, s: LayerSettings, hx: Value, lead: Dims, shape: Dims, dtype: DType | None, hint: str = ""
) -> tuple[Tensor, Value]:
    """Checks the initial state, and gives the output and the final state, which share one autograd step."""
    shapes = [(*lead, _output_size(s))]
    given: tuple[Value, ...] = (hx,)
    if s.class_name.startswith("LSTM"):
        shapes.append((*lead, s.size("hidden_size")))
        given = hx.items if isinstance(hx, Seq) else ()
        if isinstance(hx, Tensor) and hx.rank is not None and not hx.guessed:
            op.report(
                "bad-argument", f"{op.subject} needs a pair `(h, c)`, but {op.label(hx)} is one tensor", hx
            )
    for state, wanted in zip(given, shapes, strict=False):
        if isinstance(state, Tensor) and dtype and op.site.modes.autocast is False:
            require_dtype(op, state, (dtype,), "states")
        _check_state(op, state, wanted, hint)
    output = result(op, shape, dtype)
    if not isinstance(hx, Tensor | Seq | Const) and not output.requires_grad:
        output.requires_grad = output.leaf = None
    finals = tuple(result(op, wanted, dtype, None, (output,)) for wanted in shapes)
    return output, Seq(finals) if len(finals) > 1 else finals[0]


@layer(
    "LSTM", f"input_size hidden_size num_layers=1 {_STACK} proj_size=0 device=None dtype=None", _build_stack
)
@layer("GRU", f"input_size hidden_size num_layers=1 {_STACK} device=None dtype=None", _build_stack)
@layer(
    "RNN",
    f"input_size hidden_size num_layers=1 nonlinearity='tanh' {_STACK} device=None dtype=None",
    _build_stack,
)
def recur(op: Op, s: LayerSettings, input: Value, hx: Value = NONE) -> Value:
    op.positional = True
    packed = input if isinstance(input, Seq) and input.fields == _PACKED else None
    sequence = to_tensor(op, packed.items[0] if packed else input)
    batch_first = to_bool(op, s["batch_first"])
    *lead, features = one_of(op, sequence, (2,) if packed else (3, 2), "B T _" if batch_first else "T B _")
    op.expect(sequence, features, s.size("input_size"), "features")
    batch = tuple(lead[:1] if batch_first else lead[1:]) if len(lead) == 2 else ()
    if packed:
        batch = (_packed_batch(packed),)
    dtype = same_dtype(op, sequence, s.weight("weight_ih_l0"))
    shape = (*lead, _output_size(s) * _directions(s))
    hint = (
        ""
        if batch_first or len(lead) < 2
        else ": without `batch_first=True`, the input's axis 1 is the batch"
    )
    output, final = _run(op, s, hx, (s.size("num_layers") * _directions(s), *batch), shape, dtype, hint)
    return Seq((Seq((output, *packed.items[1:]), fields=_PACKED) if packed else output, final))


def _build_cell(op: Op, s: LayerSettings) -> None:
    _add_gates(s, "", s.size("input_size"), s.size("hidden_size"))


@layer("LSTMCell GRUCell", "input_size hidden_size bias=True device=None dtype=None", _build_cell)
@layer("RNNCell", "input_size hidden_size bias=True nonlinearity='tanh' device=None dtype=None", _build_cell)
def step(op: Op, s: LayerSettings, input: Tensor, hx: Value = NONE) -> Value:
    op.positional = True
    *batch, features = one_of(op, input, (2, 1), "B _")
    op.expect(input, features, s.size("input_size"), "features")
    return _run(op, s, hx, tuple(batch), (), same_dtype(op, input, s.weight("weight_ih")))[1]


def _packed_batch(packed: Seq) -> Dim:
    """The batch size travels in `batch_sizes`, whose own length is the longest sequence's."""
    sizes = packed.items[1]
    return sizes.history if isinstance(sizes, Tensor) and isinstance(sizes.history, Dim) else unknown_size()


@rule("torch.nn.utils.rnn.pack_padded_sequence")
def pack(
    op: Op, input: Tensor, lengths: Value, batch_first: bool = False, enforce_sorted: Value = NONE
) -> Value:
    op.positional = True
    front, others = leading(op, input, 2)
    if input.rank is None:
        front, others = (dims := exactly(op, input, 3))[:2], dims[2:]
    batch = front[not batch_first].as_guess() if op.guessed else front[not batch_first]
    require_one_each(
        op,
        lengths,
        batch,
        "lengths",
        "" if batch_first else ": without `batch_first=True`, axis 1 is the batch",
    )
    sizes = Tensor((unknown_size(),), INT64, CPU, False, history=batch)
    order = Unknown("the order of a packed sequence may be None")
    return Seq((result(op, (unknown_size(), *others), input.dtype), sizes, order, order), fields=_PACKED)


@rule("torch.nn.utils.rnn.pack_sequence")
def pack_list(op: Op, sequences: Value, enforce_sorted: Value = NONE) -> Value:
    return pack(op, pad_sequence(op, sequences), NONE)


@rule("torch.nn.utils.rnn.pad_packed_sequence")
def unpack(
    op: Op,
    sequence: Value,
    batch_first: bool = False,
    padding_value: Value = NONE,
    total_length: Value = NONE,
) -> Value:
    if not (isinstance(sequence, Seq) and sequence.fields == _PACKED):
        op.unsure(sequence, "the packed sequence")
    data, batch = to_tensor(op, sequence.items[0]), _packed_batch(sequence)
    front = (batch, as_size(total_length))[:: 1 if batch_first else -1]
    return Seq(
        (result(op, (*front, *leading(op, data, 1)[1]), data.dtype), Tensor((batch,), INT64, CPU, False))
    )
