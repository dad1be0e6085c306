"""Evaluating expressions."""

import ast
from collections.abc import Callable, Sequence
from typing import Any

from ...dims import Dim
from ...values import BOOL, FALSE, NONE, TRUE, Const, Int, Rest, Seq, Slice, Tensor, Unknown, Value
from ..checks.mistakes import check_attribute, check_index
from ..core.constants import TEXT, NotConstant, constant, plain, text_of
from ..core.containers import ANY_KEYWORDS, NO_ENTRIES, Dict, Entries, Items, Keywords
from ..core.joining import freeze, join_all, options
from ..core.machine import Machine
from ..core.objects import PATH_TEXT, UNSUPPORTED, Assumed, External, Function, Object
from ..core.path import Evidence
from ..core.sequences import bounded, compact
from .arithmetic import binary, has_wide_field, unary
from .assignment import assign, bind
from .branching import build_untaken, choose
from .comparisons import all_of, comparison, settle, truth_of
from .conditions import test
from .functions import define
from .loops import comprehension
from .scopes import lookup
from .size_arguments import with_named_sizes
from .slice_lengths import window
from .subscripts import get_item, with_entry

SIGNS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.MatMult: "@", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>",
    ast.USub: "-", ast.UAdd: "+", ast.Invert: "~", ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=",
    ast.Gt: ">", ast.GtE: ">=", ast.Is: "is", ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in",
}  # fmt: skip
_WITHOUT_SIZES = frozenset([Object, External, Const, Function, Unknown])
# Using one of these on a value shows that it is a tensor.
_TENSOR_WORDS = frozenset([
    "shape", "view", "permute", "unsqueeze", "contiguous", "masked_fill", "type_as", "expand_as", "view_as",
    "softmax",
])  # fmt: skip


def _constant(m: Machine, node: ast.Constant) -> Value:
    value = node.value
    return NONE if value is None else constant(value) if type(value) is int else Const(value)


def _name(m: Machine, node: ast.Name) -> Value:
    stored = lookup(m, node.id)
    if type(stored) in _WITHOUT_SIZES:
        return stored
    value = m.current(stored)
    if value is not stored and isinstance(value, Tensor) and m.frame.scope.variables.get(node.id) is stored:
        bind(m, node.id, value)  # so that a change in place finds the tensor that the variable holds
    return value


def _attribute(m: Machine, node: ast.Attribute) -> Value:
    owner = m.evaluate(node.value)
    if isinstance(owner, Unknown):
        if owner.of_op and node.attr == "astype":
            return m.attribute(Tensor((Rest(owner.reason),), kind="array"), node.attr)
        if node.attr not in _TENSOR_WORDS:
            return owner
        owner = Tensor((Rest(owner.reason),), guessed=True)
        if isinstance(node.value, ast.Name) and node.value.id in m.frame.scope.variables:
            bind(m, node.value.id, owner)
    if type(owner) in (Tensor, Object):
        m.at(node, (node.value,))
        if type(owner) is Object and owner.untaken and m.root.evidence is Evidence.WHAT_IF:
            build_untaken(m, owner, node.attr)
    elif type(owner) is Seq:
        check_attribute(m, node, owner)
    return m.attribute(owner, node.attr)


def _subscript(m: Machine, node: ast.Subscript) -> Value:
    owner, index = m.evaluate(node.value), m.evaluate(node.slice)
    m.at(node, (node.value, node.slice))
    if type(owner) is Seq:
        check_index(m, node, owner, index)
    return get_item(m, owner, index)


def _slice(m: Machine, node: ast.Slice) -> Value:
    start, stop, step = (m.evaluate(part) if part else NONE for part in (node.lower, node.upper, node.step))
    return Slice(*(window(m, node, start) or (freeze(start), freeze(stop))), step)


def _binary(m: Machine, node: ast.BinOp) -> Value:
    left, right = m.evaluate(node.left), m.evaluate(node.right)
    if type(left) is not Int or type(right) is not Int:
        m.at(node, (node.left, node.right))
        left = m.current(left)
    return binary(m, SIGNS[type(node.op)], left, right)


def _unary(m: Machine, node: ast.UnaryOp) -> Value:
    if isinstance(node.op, ast.Not):
        return test(m, node)
    if isinstance(node.op, ast.USub) and isinstance(node.operand, ast.Constant) and node.operand.value == 1:
        return Int(Dim(-1)) if type(node.operand.value) is int else Const(-1.0)
    value = m.evaluate(node.operand)
    m.at(node, (node.operand,))
    return unary(m, SIGNS[type(node.op)], value)


def _compare(m: Machine, node: ast.Compare) -> Value:
    left, left_node, results = m.evaluate(node.left), node.left, []
    if len(node.ops) == 1 and type(node.ops[0]) in (ast.Is, ast.IsNot):  # the commonest, and it needs no site
        return comparison(m, SIGNS[type(node.ops[0])], left, m.evaluate(node.comparators[0]))
    for operator, right_node in zip(node.ops, node.comparators, strict=True):
        right = m.evaluate(right_node)
        m.at(node, (left_node, right_node))
        results.append(comparison(m, SIGNS[type(operator)], left, right))
        left, left_node = right, right_node
    return results[0] if len(results) == 1 else all_of(truth_of(m, result) for result in results)


def _bool_op(m: Machine, node: ast.BoolOp) -> Value:
    stops_on = isinstance(node.op, ast.Or)
    results: list[Value] = []
    assumed = False
    for operand in node.values:
        with m.path.uncertain(results):
            value = m.evaluate(operand)
        if operand is node.values[-1]:
            break
        m.at(operand, (operand,))
        verdict = truth_of(m, value)
        answer = (
            verdict.answer
            if isinstance(value, Assumed) and isinstance(verdict, Assumed)
            else settle(m, verdict)
        )
        if answer is stops_on:
            break
        assumed = assumed or isinstance(value, Assumed)
        if answer is None:
            stopping = TRUE if stops_on else FALSE
            kept = [
                option
                for option in options(value)
                if isinstance(option, Tensor) or truth_of(m, option) in (stopping, BOOL)
            ]
            results += [stopping if option == BOOL else option for option in kept]
    if assumed and not isinstance(value, Assumed):
        if value in (TRUE, FALSE) and not results:
            return Assumed(value == TRUE)
        m.root.assumed = True
    return join_all([*results, value])


def evaluate_items(m: Machine, nodes: Sequence[ast.expr]) -> Items:
    if ast.Starred not in map(type, nodes):
        return compact(tuple(map(m.evaluate, nodes)))
    items: list[Value] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            value = m.evaluate(node.value)
            m.at(node, (node.value,))
            items += m.items(value)
        else:
            items.append(m.evaluate(node))
    return compact(tuple(items))


def _call(m: Machine, node: ast.Call) -> Value:
    callee = m.evaluate(node.func)
    args = evaluate_items(m, node.args)
    if Unknown in map(type, args):
        args = with_named_sizes(m, node, args)
    kwargs: Keywords = {}
    for keyword in node.keywords:
        value = m.evaluate(keyword.value)
        if keyword.arg:
            kwargs[keyword.arg] = value
            continue
        entries = mapping_entries(m, value)
        kwargs |= {name: held for key, held in entries.known.items() if (name := text_of(key)) is not None}
        if entries.others:
            kwargs[ANY_KEYWORDS] = entries.others
    site = m.at(node, () if ast.Starred in map(type, node.args) else node.args)
    site.callee = node.func
    result = m.call(callee, args, kwargs, site)
    if type(result) is Function and m.root.evidence > Evidence.RUN and not m.owns(result.scope.module):
        return _own_default(m, args) or result
    return result


def _own_default(m: Machine, args: Items) -> Function | None:
    """Of what a registry picks and the default that this file gave it, only the latter has lines to show."""
    default = args[-1] if len(args) > 1 else None
    if isinstance(default, Function) and m.owns(default.scope.module):
        m.root.assumed = True
        return default
    return None


def mapping_entries(m: Machine, value: Value) -> Entries:
    """What `**value` spreads."""
    if isinstance(value, Object):
        value = m.call(External("dict"), (value,))
    dicts = [option for option in options(value) if option != NONE]
    joined = join_all(option.entries if isinstance(option, Dict) else UNSUPPORTED for option in dicts)
    return (
        joined
        if isinstance(joined, Entries)
        else Entries({}, value if isinstance(value, Unknown) else joined)
    )


def _dict(m: Machine, node: ast.Dict) -> Value:
    entries = NO_ENTRIES
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            spread = mapping_entries(m, m.evaluate(value))
            kept = with_entry(entries, UNSUPPORTED, spread.others) if spread.others else entries
            entries = Entries(kept.known | spread.known, kept.others)
        else:
            entries = with_entry(entries, m.evaluate(key), m.evaluate(value))
    return m.new_dict(entries)


def _dict_comprehension(m: Machine, node: ast.DictComp) -> Value:
    pairs = comprehension(m, node.generators, lambda: Seq((m.evaluate(node.key), m.evaluate(node.value))))
    return m.call(External("dict"), (Seq(pairs),))


def _comprehension(kind: str) -> Callable[[Machine, ast.ListComp], Value]:
    def evaluate(m: Machine, node: ast.ListComp) -> Value:
        items = comprehension(m, node.generators, lambda: m.evaluate(node.elt))
        return m.call(External("set"), (Seq(items),)) if kind == "set" else m.new_list(items, kind)

    return evaluate


def _text(m: Machine, node: ast.JoinedStr) -> Value:
    parts = [text_of(m.evaluate(part)) for part in node.values]
    return TEXT if None in parts else constant("".join(filter(None, parts)))


def _formatted(m: Machine, node: ast.FormattedValue) -> Value:
    value = m.evaluate(node.value)
    value = value.attributes.get(PATH_TEXT, value) if isinstance(value, Object) else value
    spec = text_of(m.evaluate(node.format_spec)) if node.format_spec else ""
    if spec is None or node.conversion != -1 or has_wide_field(spec) or not isinstance(value, Const | Int):
        return TEXT
    try:
        return Const(format(plain(value), spec))
    except (NotConstant, TypeError, ValueError):
        return TEXT


def _walrus(m: Machine, node: ast.NamedExpr) -> Value:
    value = m.evaluate(node.value)
    assign(m, node.target, value, node.value)
    return value


def _yield(m: Machine, node: ast.Yield | ast.YieldFrom) -> Value:
    value = m.evaluate(node.value) if node.value else NONE
    if yielded := m.frame.yielded:
        added = m.items(value) if isinstance(node, ast.YieldFrom) else (value,)
        m.set_items(yielded, compact(yielded.items + added))
    return Unknown("it is sent into a generator")


EVALUATORS: dict[type, Callable[[Machine, Any], Value]] = {
    ast.Constant: _constant,
    ast.Name: _name,
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.Compare: _compare,
    ast.BoolOp: _bool_op,
    ast.IfExp: choose,
    ast.Call: _call,
    ast.Tuple: lambda m, node: Seq(bounded(evaluate_items(m, node.elts))),
    ast.List: lambda m, node: m.new_list(bounded(evaluate_items(m, node.elts))),
    ast.Set: lambda m, node: m.new_list(evaluate_items(m, node.elts), "set"),
    ast.Dict: _dict,
    ast.ListComp: _comprehension("list"),
    ast.SetComp: _comprehension("set"),
    ast.GeneratorExp: _comprehension("iterator"),
    ast.DictComp: _dict_comprehension,
    ast.JoinedStr: _text,
    ast.FormattedValue: _formatted,
    ast.Lambda: define,
    ast.NamedExpr: _walrus,
    ast.Yield: _yield,
    ast.YieldFrom: _yield,
    ast.Await: lambda m, node: m.evaluate(node.value),
}
