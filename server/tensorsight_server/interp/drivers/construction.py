"""Building an instance of a class that nothing constructs.

Sizes become symbols named after their parameters, even where they have defaults. Flags, texts and layer
classes keep their defaults.
"""

import ast
import re
from collections.abc import Collection, Iterator
from functools import partial
from typing import cast

from ...dims import Dim, SizeOrigin, symbol
from ...syntax.outline import parameters
from ...values import BOOL, FLOAT, NONE, TRUE, Const, Int, Rest, Seq, Tensor, Unknown, Value
from ..core.constants import TEXT, text_of
from ..core.containers import ItemRun, Keywords, List
from ..core.machine import Machine
from ..core.objects import FIELDS, MODULE, Class, Descriptor, External, Function, Object
from ..core.sites import locate
from ..heuristics import usage
from ..heuristics.examples import example_arguments
from ..heuristics.known_names import (
    CONFIG,
    IMAGE_SIZE,
    KERNEL,
    MAY_BE_NONE_OF,
    NOT_A_SIZE,
    RANK,
    SPATIAL_RANK,
)
from ..heuristics.signatures import TENSOR_USES, Parameter, Signature
from ..heuristics.size_settings import odd_setting, setting_by_name, size_setting, untyped_size
from ..library.stdlib.records import record_fields
from ..python.annotations import declared_shape
from ..python.attributes import Ancestors, own_member
from ..python.classes import find_initialiser, new_object
from ..python.config_cache import copy_of
from ..python.functions import default_of
from ..python.scopes import in_isolation
from .builders import adopt_fields, is_config
from .configs import declared_class

_MAX_EXAMPLES = 4
_PLAIN = {"bool": BOOL, "float": FLOAT, "str": TEXT}
MAX_BUILT_DEPTH = 2  # of objects that are built to be arguments


def construct(
    m: Machine, cls: Class, given: Keywords | None = None, depth: int = 0, like: Keywords | None = None
) -> Value:
    """An instance with symbols for its sizes, except those that are `given`. `like` replaces defaults."""
    given = given or {}
    arguments: Keywords = {}
    for initialiser, position, node, default in _constructor_parameters(m, cls.ancestors):
        home = initialiser.scope.owner
        signature = Signature([home.node if home and home.node else initialiser.node], cls)
        parameter = Parameter(node.arg, node, node.annotation, initialiser.scope, signature)
        if node.arg not in arguments and node.arg not in given:
            value = default_of(m, initialiser, default) if default else None
            if like and node.arg in like:
                arguments[node.arg] = _setting_like(m, parameter, like[node.arg], value, depth)
            else:
                value = value or _example(m, parameter, position)
                arguments[node.arg] = setting_for(m, parameter, value, depth)
        arguments.setdefault(node.arg, given.get(node.arg, NONE))
    if not arguments:
        for field in record_fields(m, cls):
            if field.node and field.is_argument:
                parameter = Parameter(
                    field.name, field.node, field.node.annotation, field.scope, Signature([])
                )
                value = given.get(field.name) or setting_for(
                    m, parameter, field.default or (field.factory and NONE), depth
                )
                if value is not field.default and not (field.factory and value == NONE):
                    arguments[field.name] = value
    return m.call(cls, (), arguments)


def _setting_like(m: Machine, parameter: Parameter, real: Value, default: Value | None, depth: int) -> Value:
    """A setting for which some caller gives the `real` value."""
    if isinstance(real, Const) or _is_rank(parameter, real):
        return real
    if not is_config(real):
        return generalised(m, parameter, real)
    made = setting_for(m, parameter, default, depth)
    if not (isinstance(made, Object) and isinstance(real, Object) and is_config(made)):
        return real
    adopt_fields(m, made, real)
    return made


def _is_rank(parameter: Parameter, value: Value) -> bool:
    """Whether it says how many spatial axes a model works on, as `dims=2` does."""
    is_small = isinstance(value, Int) and value.dim.value in (1, 2, 3)
    return is_small and bool(RANK.fullmatch(parameter.name)) and usage.AXIS not in parameter.uses


def _constructor_parameters(
    m: Machine, ancestors: Ancestors, taken: int = 0, named: Collection[str | None] = ()
) -> Iterator[tuple[Function, int, ast.arg, ast.expr | None]]:
    """With those of the base class that `**kwargs` are handed on to."""
    initialiser = find_initialiser(m, ancestors)
    if not isinstance(initialiser, Function):
        return
    for position, (node, default) in enumerate(parameters(initialiser.node)[1:]):
        if position >= taken and node.arg not in named:
            yield initialiser, position, node, default
    home = initialiser.scope.owner
    if initialiser.node.args.kwarg and home in ancestors and (call := usage.handing_on(initialiser.node)):
        assert home
        taken = sum(not isinstance(arg, ast.Starred) for arg in call.args)
        named = {*named, *(keyword.arg for keyword in call.keywords)}
        yield from _constructor_parameters(m, ancestors[ancestors.index(home) + 1 :], taken, named)


def _example(m: Machine, parameter: Parameter, position: int) -> Value | None:
    """A layer class, a list of sizes or a text that stands in for a missing default."""
    cls, parsed = parameter.owner.cls, parameter.scope.module.parsed
    is_plain = parameter.words in (["int"], ["float"], ["bool"]) or CONFIG.fullmatch(parameter.name)
    if not cls or not parsed or is_plain:
        return None
    wants_class = parameter.words[:1] in (["type"], ["Type"])
    if not (
        parameter.words
        or parameter.uses & {usage.CALLED, usage.INDEXED, usage.ITERATED, usage.MEASURED, usage.HANDED}
    ):
        return None
    nodes = example_arguments(parsed.tree, cls.name, position, parameter.name)[:_MAX_EXAMPLES]
    if wants_class and parameter.annotation:
        nodes += [node for node in ast.walk(parameter.annotation) if isinstance(node, ast.Name)]
    for node in nodes:
        value = in_isolation(m, parameter.scope.module.scope, partial(m.evaluate, node))
        sizes = isinstance(value, Seq | List) and all(isinstance(item, Int) for item in value.items)
        if (isinstance(value, Class) and value.is_a(MODULE)) or text_of(value) or (sizes and not wants_class):
            m.root.assumed = True
            return value
    return None


def setting_for(m: Machine, parameter: Parameter, default: Value | None, depth: int) -> Value:
    name, words = parameter.name, parameter.words
    if default is not None and default != NONE:
        return generalised(m, parameter, default)
    if (default is None or CONFIG.fullmatch(name)) and (config := _instance(m, parameter, depth)):
        return config
    if default is None and SPATIAL_RANK.fullmatch(name):
        return generalised(m, parameter, Int(Dim(2)))
    if default is not None:
        is_size = parameter.is_int and not NOT_A_SIZE.fullmatch(name)
        return size_setting(m, name, parameter.origin) if is_size else default
    if "Tensor" in words or declared_shape(parameter.annotation):
        return open_tensor(parameter)
    if words[:1] and words[0] in _PLAIN:
        return _PLAIN[words[0]]
    if "int" in words and not parameter.is_collection:
        return size_for(m, parameter)
    uses = parameter.uses
    if uses & TENSOR_USES:
        return open_tensor(parameter)
    if CONFIG.fullmatch(name) or (
        not words and usage.CALLED not in uses and any(use[0] == "." for use in uses)
    ):
        return open_config(m) if CONFIG.fullmatch(name) or parameter.is_read_like_config else not_given(name)
    if parameter.is_read_like_config:
        return open_config(m)
    if uses & {usage.ITERATED, usage.MEASURED, usage.INDEXED} or "int" in words:
        item = Int(symbol(None, guessed=True, may_be_tuple=not words or "float" in words))
        return Seq((ItemRun((item,), symbol(None)),)) if "int" in words or not words else not_given(name)
    if words or uses & {usage.CALLED, usage.KEYED}:
        return not_given(name)
    return BOOL if uses == {usage.TESTED} else size_for(m, parameter, by_name=True)


def not_given(name: str) -> Unknown:
    return Unknown(f"nothing shows what `{name}` is")


def size_for(m: Machine, parameter: Parameter, by_name: bool = False) -> Value:
    if by_name:
        return setting_by_name(m, parameter.name, parameter.origin)
    return (size_setting if parameter.is_int else untyped_size)(m, parameter.name, parameter.origin)


def generalised(m: Machine, parameter: Parameter, default: Value) -> Value:
    name = parameter.name
    if isinstance(default, Const) and isinstance(default.value, bool | str):
        m.root.takes_defaults = True
    if _is_rank(parameter, default):
        rank = cast(Int, default).dim
        m.root.guess = m.root.guess or f"`{name}` is taken to be {rank}, as no call says otherwise"
        return default
    may_be_pair = IMAGE_SIZE.fullmatch(name) and parameter.words not in ([], ["int"])
    if isinstance(default, Int) and may_be_pair and not m.only_reports:  # the code may not take a pair
        default = default if parameter.words == ["Optional", "int"] else Seq((default, default))
    if isinstance(default, Int) and default.dim.value == 0 and MAY_BE_NONE_OF.fullmatch(name):
        return size_setting(m, name, parameter.origin, 0)
    if isinstance(default, Int) and (number := default.dim.value) is not None and number > 0:
        if number % 2 and number > 1 and KERNEL.fullmatch(name) and not m.only_reports:
            return odd_setting(m, name, parameter.origin, number)
        is_axis = NOT_A_SIZE.fullmatch(name) or (number <= 4 and usage.AXIS in parameter.uses)
        return default if is_axis else size_setting(m, name, parameter.origin, number)
    items = getattr(default, "items", ())
    if (
        isinstance(items, tuple)
        and items
        and all(isinstance(item, Int) and (item.dim.value or 0) > 0 for item in items)
        and (not re.fullmatch(r"dims?|axes|.*indices", name) or any(item.dim.value > 4 for item in items))
    ):
        m.root.takes_defaults = True  # a caller may give more of them, or fewer
        sizes = tuple(
            size_setting(m, f"{name}[{at}]", parameter.origin, item.dim.value)
            for at, item in enumerate(items)
        )
        return Seq(sizes) if isinstance(default, Seq) else m.new_list(sizes)
    return default


def open_config(m: Machine) -> Object:
    config = new_object(m, External("object"))
    config.attributes[FIELDS] = TRUE
    return config


def _instance(m: Machine, parameter: Parameter, depth: int) -> Value | None:
    """For a parameter whose class is declared, by its annotation or by one of the same name in its class."""
    cls = declared_class(m, parameter) if depth < MAX_BUILT_DEPTH else None
    if cls is None or (cls.is_a(MODULE) and not m.owns(cls.scope.module)):
        return None
    build = partial(construct, m, cls, depth=depth + 1)
    made = build() if m.owns(cls.scope.module) else copy_of(m, cls, build)
    if isinstance(made, Object) and not made.is_a(MODULE):
        if CONFIG.fullmatch(parameter.name) and not parameter.annotation:
            made.attributes[FIELDS] = TRUE
        _generalise_properties(m, made)
    return made


def _generalise_properties(m: Machine, config: Object) -> None:
    """An integer property that can be set is a size like any field."""
    for cls in (ancestor for ancestor in config.ancestors if isinstance(ancestor, Class)):
        for node in cls.node.body if cls.node else ():
            match node:
                case ast.FunctionDef(name, ast.arguments(args=[_, ast.arg(annotation=ast.Name("int"))])) if (
                    node.decorator_list and isinstance(own_member(m, cls, name), Descriptor)
                ):
                    config.attributes[name] = size_setting(
                        m, name, SizeOrigin(locate(cls.scope.module, node))
                    )


def open_tensor(parameter: Parameter) -> Value:
    reason = f"nothing shows how many axes `{parameter.name}` has"
    return Unknown(reason) if declared_shape(parameter.annotation) else Tensor((Rest(reason, free=True),))
