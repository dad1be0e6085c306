"""What the code that builds a class gives it. Those arguments stand in for the constructor's defaults.

Flags, layer classes and layers are taken as they are. Sizes stay symbols, with the given numbers as defaults.
"""

from ...dims import SizeOrigin
from ...values import Const, Int, Seq, Value
from ..core.containers import Keywords, List
from ..core.machine import Machine
from ..core.objects import FIELDS, MODULE, Class, External, Function, Native, Object
from ..heuristics.size_settings import size_setting
from ..python.classes import find_initialiser
from ..python.functions import bind_arguments


def given_arguments(m: Machine, cls: Class) -> Keywords:
    """Those of the first construction that the analysis has met, as far as they are known."""
    call, initialiser = m.log.constructions.get(cls.node), find_initialiser(m, cls.ancestors)
    if call is None or not isinstance(initialiser, Function):
        return {}
    args, kwargs = call
    bound = bind_arguments(m, initialiser, (cls, *args), kwargs) or {}
    positional = list(bound)[1 : 1 + len(args)]
    given = {name: bound[name] for name in positional} | kwargs
    return {name: value for name, value in given.items() if _is_known(value)}


def _is_known(value: Value) -> bool:
    if isinstance(value, Seq | List):
        return all(map(_is_known, value.items))
    if isinstance(value, Int):
        return value.dim.value is not None
    return isinstance(value, Const | Class | External | Function | Native | Object)


def is_config(value: Value | None) -> bool:
    return isinstance(value, Object) and not value.is_a(MODULE)


def adopt_fields(m: Machine, config: Object, given: Object) -> None:
    """Give a made-up config the flags of a real one, and its sizes as defaults."""
    for name, value in given.attributes.items():
        own = config.attributes.get(name)
        if name.startswith(("<", "_")) or (own is None and FIELDS not in config.attributes):
            continue
        if isinstance(value, Const):
            config.attributes[name] = value
        elif isinstance(value, Int) and (number := value.dim.value) is not None and number > 0:
            size = own or config.attributes.setdefault(name, size_setting(m, name, SizeOrigin(None), number))
            if isinstance(size, Int) and (root := size.dim.symbol) in m.root.settings and root:
                m.root.settings[root] = number
