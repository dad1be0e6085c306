"""Gymnasium: the spaces of its own environments, and what `reset` and `step` give.

The older `gym` has the same spaces, but what its methods return depends on its version.
"""

from typing import NamedTuple

from ...dims import Dim, SizeOrigin, symbol
from ...rules.core.arguments import as_size
from ...values import (
    BOOL,
    DTYPES,
    FALSE,
    FLOAT,
    NONE,
    TRUE,
    Const,
    DType,
    Int,
    Seq,
    Tensor,
    Unknown,
    Value,
    flavoured,
    size_of,
)
from ..core.constants import text_of
from ..core.containers import Keywords, List
from ..core.joining import count_items, is_fixed, typical_item
from ..core.machine import Machine
from ..core.natives import ALIASES, gives, members, model_class, native
from ..core.objects import OPAQUE, External, Object
from ..python.rule_bridge import operand
from .data.arrays import array_of
from .stdlib.instances import instance_of

_ENV, _OLD_ENV, _VECTOR = "<environment>", "<old environment>", "<vector environment>"
_BOX, _DISCRETE, _MULTI = (f"gymnasium.spaces.{name}" for name in ("Box", "Discrete", "MultiDiscrete"))
_SAMPLE, _REWARD = "<sample>", "<reward>"
_FLOAT32, _FLOAT64, _INT64 = DTYPES["float32"], DTYPES["float64"], DTYPES["int64"]
_NOT_KNOWN = Unknown("the spaces of this environment are not known")
_SOME_NUMBER = flavoured(FLOAT, "either")  # Python's or NumPy's, and not always the same
_ONE = Int(Dim(1))
_HARMLESS = frozenset(["render_mode", "max_episode_steps", "disable_env_checker"])
_PLAIN_WRAPPERS = "RecordEpisodeStatistics RecordVideo TimeLimit OrderEnforcing"

Space = int | tuple[int, ...]  # the `n` of a Discrete, or the shape of a Box


class Environment(NamedTuple):
    observation: Space
    action: Space
    reward: Value = _SOME_NUMBER
    dtype: DType = _FLOAT32  # of observations


ENVIRONMENTS = {
    **dict.fromkeys(["CartPole-v0", "CartPole-v1"], Environment((4,), 2, FLOAT)),
    "MountainCar-v0": Environment((2,), 3, FLOAT),
    "MountainCarContinuous-v0": Environment((2,), (1,)),
    "Acrobot-v1": Environment((6,), 3, FLOAT),
    "Pendulum-v1": Environment((3,), (1,)),
    **dict.fromkeys(["LunarLander-v2", "LunarLander-v3"], Environment((8,), 4)),
    **dict.fromkeys(["LunarLanderContinuous-v2", "LunarLanderContinuous-v3"], Environment((8,), (2,))),
    **dict.fromkeys(["BipedalWalker-v3", "BipedalWalkerHardcore-v3"], Environment((24,), (4,))),
    **dict.fromkeys(["CarRacing-v2", "CarRacing-v3"], Environment((96, 96, 3), (3,), dtype=DTYPES["uint8"])),
    "FrozenLake-v1": Environment(16, 4),
    "FrozenLake8x8-v1": Environment(64, 4),
    **dict.fromkeys(["CliffWalking-v0", "CliffWalking-v1"], Environment(48, 4)),
    **dict.fromkeys(["Taxi-v3", "Taxi-v4"], Environment(500, 6)),
    **{
        f"{name}-v{version}": Environment((size,), (actions,), dtype=_FLOAT64)
        for name, sizes, actions in (
            ("Ant", (27, 105), 8),
            ("HalfCheetah", (17, 17), 6),
            ("Hopper", (11, 11), 3),
            ("Humanoid", (376, 348), 17),
            ("InvertedDoublePendulum", (11, 9), 1),
            ("InvertedPendulum", (4, 4), 1),
            ("Reacher", (11, 10), 2),
            ("Swimmer", (8, 8), 2),
            ("Walker2d", (17, 17), 6),
        )
        for version, size in zip((4, 5), sizes, strict=True)
    },
}

for _name in (_ENV, _OLD_ENV, _VECTOR, _BOX, _DISCRETE, _MULTI):
    model_class(_name)
for _name in ("Box", "Discrete", "MultiDiscrete"):
    _homes = f"gym.spaces gym.spaces.{_name.lower()} gymnasium.spaces.{_name.lower()}"
    ALIASES.update(dict.fromkeys(members(_homes, _name), f"gymnasium.spaces.{_name}"))
gives(NONE, *members(f"{_ENV} {_OLD_ENV} {_VECTOR}", "close"))


def _box(shape: tuple[Dim, ...], dtype: DType | None, kind: str = _BOX) -> Object:
    arrays = {
        name: array_of(shape, dtype) for name in ("low", "high", _SAMPLE) if kind == _BOX or name == _SAMPLE
    }
    return instance_of(External(kind), {**arrays, "shape": size_of(shape, "tuple"), OPAQUE: NONE})


def _discrete(n: Value) -> Object:
    return instance_of(External(_DISCRETE), {"n": n, "shape": Seq(()), OPAQUE: NONE})


@native(_BOX)
def make_box(m: Machine, low: Value, high: Value, shape: Value = NONE, dtype: Value = _FLOAT32) -> Value:
    kind, limits = operand(m, dtype), [each for each in (low, high) if isinstance(each, Tensor) and each.dims]
    sizes = (
        m.items(shape)
        if isinstance(shape, Seq | List)
        else size_of(limits[0].shape).items
        if shape == NONE and limits
        else None
    )
    if sizes is None or not all(isinstance(size, Int) for size in sizes):
        return _NOT_KNOWN
    return _box(
        tuple(size.dim for size in sizes if isinstance(size, Int)), kind if isinstance(kind, DType) else None
    )


@native(_DISCRETE)
def make_discrete(m: Machine, n: Value) -> Value:
    return _discrete(n)


@native(*members(f"{_BOX} {_DISCRETE} {_MULTI}", "sample"))
def sample(m: Machine, space: Value, *args: Value) -> Value:
    if not isinstance(space, Object):
        return _NOT_KNOWN
    held = space.attributes.get(_SAMPLE)
    return (
        held.copy()
        if isinstance(held, Tensor)
        else Int(symbol(None, low=0))
        if space.is_a(_DISCRETE)
        else _NOT_KNOWN
    )


def _make(m: Machine, kind: str, name: Value, options: Keywords) -> Value:
    m.path.may_raise()
    text = text_of(name) or ""
    if text.startswith("LunarLander-") and options.get("continuous") in (TRUE, FALSE):
        text = text.replace("-", "Continuous-") if options.pop("continuous") == TRUE else text
    known = ENVIRONMENTS.get(text)
    if known is None or not options.keys() <= _HARMLESS:
        return _NOT_KNOWN
    origin = SizeOrigin(m.site.location, f"is a size of {text}")

    def space(size: Space, dtype: DType) -> Value:
        if isinstance(size, int):
            return _discrete(Int(Dim(size, None, origin)))
        return _box(tuple(Dim(length, None, origin) for length in size), dtype)

    spaces = {
        "observation_space": space(known.observation, known.dtype),
        "action_space": space(known.action, _FLOAT32),
    }
    return instance_of(External(kind), {**spaces, _REWARD: known.reward, OPAQUE: NONE})


@native("gymnasium.make")
def make(m: Machine, id: Value, **options: Value) -> Value:
    return _make(m, _ENV, id, options)


@native("gym.make")
def make_old(m: Machine, id: Value, **options: Value) -> Value:
    return _make(m, _OLD_ENV, id, options)


@native(*members("gymnasium.wrappers gym.wrappers gymnasium.wrappers.vector", _PLAIN_WRAPPERS))
def wrap(m: Machine, env: Value, *args: Value, **options: Value) -> Value:
    return env if isinstance(env, Object) and isinstance(env.cls, External) else _NOT_KNOWN


@native(*members("gymnasium.vector", "SyncVectorEnv AsyncVectorEnv"))
def vectorise(m: Machine, env_fns: Value) -> Value:
    makers = m.items(env_fns)
    first = makers[0] if makers and is_fixed(makers[:1]) else typical_item(makers)
    return _batched(m.call(first), count_items(makers))


@native("gymnasium.make_vec")
def make_vector(
    m: Machine, id: Value, num_envs: Value = _ONE, vectorization_mode: Value = NONE, **options: Value
) -> Value:
    """An environment's own vector form may give its rewards in another dtype."""
    made = _batched(make(m, id, **options), as_size(num_envs))
    if isinstance(made, Object) and vectorization_mode not in (Const("sync"), Const("async")):
        made.attributes[_REWARD] = array_of((as_size(num_envs),), None)
    return made


def _batched(env: Value, count: Dim) -> Value:
    if not isinstance(env, Object) or not env.is_a(_ENV):
        return _NOT_KNOWN
    fields: Keywords = {"num_envs": Int(count), _REWARD: array_of((count,), _FLOAT64), OPAQUE: NONE}
    for name in ("observation_space", "action_space"):
        space = fields[f"single_{name}"] = env.attributes[name]
        one = space.attributes.get(_SAMPLE) if isinstance(space, Object) else None
        if isinstance(one, Tensor) and one.dims:
            fields[name] = _box((count, *one.dims), one.dtype)
        else:
            fields[name] = (
                _box((count,), _INT64, _MULTI)
                if isinstance(space, Object) and space.is_a(_DISCRETE)
                else _NOT_KNOWN
            )
    return instance_of(External(_VECTOR), fields)


@native(f"{_ENV}.reset", f"{_VECTOR}.reset")
def reset(m: Machine, env: Object, **options: Value) -> Value:
    return Seq((sample(m, env.attributes["observation_space"]), Unknown("it is the environment's `info`")))


@native(f"{_ENV}.step", f"{_VECTOR}.step")
def step(m: Machine, env: Object, action: Value) -> Value:
    m.path.may_raise()
    observation, info = m.items(reset(m, env))
    reward = env.attributes[_REWARD]
    if not isinstance(reward, Tensor):
        return Seq((observation, reward, BOOL, BOOL, info))
    ends = (array_of(reward.shape, DTYPES["bool"]) for _ in range(2))
    return Seq((observation, reward.copy(), *ends, info))
