"""However a program holds its state, a replay leaves it as an unwatched run would have."""

import random
import sys

import pytest

from tests.capture.scripts import finds, watched

SETUP = """
import argparse, array, collections, contextvars, dataclasses, functools, heapq, io, itertools, queue
import threading, types
@dataclasses.dataclass(slots=True)
class Slotted:
    held: object = None
class Plain:
    held = None
class Guarded:
    def __init__(self, held): self._held = held
    @property
    def held(self): return self._held
class Unregistered(nn.Module):
    def __init__(self, held):
        super().__init__()
        self.held = held
def holding(owner, held):
    owner.held = held
    return owner
def share_dict(self):
    self.__dict__, self.held = self, 0
def enclosing(held):
    return lambda: held
def counter():
    count = 0
    def advance():
        nonlocal count
        count += 1
        return count
    return advance
def library():
    module = types.ModuleType("library")
    module.__file__ = "/nowhere/library.py"
    return module
"""

# How to make it, to change it and to read it, with `{}` for the way to it.
STATES = [
    ("[]", "{}.append(1)", "len({})"),
    ("[0]", "{}[0] += 1", "{}[0]"),
    ("[]", "heapq.heappush({}, 1)", "len({})"),
    ("dict()", "{0}[len({0})] = 1", "len({})"),
    ("set()", "{0}.add(len({0}))", "len({})"),
    ("collections.deque(maxlen=50)", "{}.appendleft(1)", "len({})"),
    ("collections.Counter()", "{}.update('a')", "{}['a']"),
    ("collections.OrderedDict.fromkeys('abc')", "{0}.move_to_end(next(iter({0})))", "''.join({})"),
    ("collections.UserDict(n=0)", "{}['n'] += 1", "{}['n']"),
    *[
        (
            f"holding(type('Sub', ({base},), dict(more=0))(), 0)",
            "{0}.held += 1; {0}.more += 1",
            "{0}.held, [*{0}]",
        )
        for base in ("list", "dict", "set", "collections.deque")
    ],
    ("holding(type('Sub', (dict,), dict())(a=1), 0)", "{0}[len({0})] = {0}.held", "{}"),
    ("type('Own', (dict,), dict(__init__=share_dict))()", "{0}.held += 1", "{}"),
    ("bytearray()", "{}.append(1)", "len({})"),
    ("array.array('d')", "{}.append(1)", "len({})"),
    ("np.zeros(2)", "{}[0] += 1", "{}.tolist()"),
    ("torch.zeros(2)", "{}.add_(1)", "{}.tolist()"),
    ("torch.zeros(2)", "{0}.data = {0} + 1", "{}.tolist()"),
    ("torch.zeros(2)", "{}.unsqueeze_(0)", "{}.dim()"),
    ("Slotted(0)", "{}.held += 1", "{}.held"),
    ("holding(Plain(), 0)", "setattr({0}, 'n%d' % len(vars({0})), 1)", "len(vars({}))"),
    ("type('Made', (), dict(held=0))", "{}.held += 1", "{}.held"),
    ("type('Made', (), dict(held=0))()", "type({}).held += 1", "{}.held"),
    ("holding(library(), 0)", "{}.held += 1", "{}.held"),
    ("holding(threading.local(), 0)", "{}.held += 1", "{}.held"),
    ("holding(lambda: 0, 0)", "{}.held += 1", "{}.held"),
    ("counter()", "{}()", "{}()"),
    ("contextvars.ContextVar('n', default=0)", "{0}.set({0}.get() + 1)", "{}.get()"),
    ("random.Random(0)", "{}.random()", "{}.random()"),
    ("np.random.default_rng(0)", "{}.random()", "{}.random()"),
    ("torch.Generator().manual_seed(0)", "torch.rand(1, generator={})", "torch.rand(1, generator={}).item()"),
    ("nn.BatchNorm1d(2)", "{}(torch.eye(2))", "{}.running_mean.tolist()"),
]
# Those that cannot be put back are kept from the replay, by way of an attribute, a list or a dict.
OUTLETS = [
    ("itertools.count()", "next({})", "next({})"),
    ("io.StringIO()", "print('x', file={})", "{}.getvalue()"),
    ("queue.Queue()", "{}.put(1)", "{}.qsize()"),
]
# How to wrap it, and the way to it from the wrapper.
WRITABLE_HOLDERS = [
    ("[{}]", "{}[0]"),
    ("dict(key={})", "{}['key']"),
    ("Slotted({})", "{}.held"),
    ("holding(Plain(), {})", "{}.held"),
    ("holding(Plain(), {})", "getattr({}, 'he' + 'ld'.lower())"),
    ("Guarded({})", "{}.held"),
    ("argparse.Namespace(held={})", "{}.held"),
    ("types.SimpleNamespace(held={})", "{}.held"),
    ("holding(library(), {})", "{}.held"),
    ("[Unregistered({})]", "{}[0].held"),
    ("enclosing({})", "{}()"),
]
HOLDERS = [*WRITABLE_HOLDERS, ("({},)", "{}[0]")]
# Where the change is made. `ROOT` is what the code calls the outermost holder.
CHANGERS = [
    ("def forward(h):\n    {change}\n    return h\nnet[1].forward = forward", "root"),
    (
        "def forward(self, h):\n    {change}\n    return h\nPart.forward, net[1].kept = forward, root",
        "self.kept",
    ),
    (
        "def hook(given, *_):\n    {change}\nnet[1].register_forward_hook(functools.partial(hook, root))",
        "given",
    ),
    ("def hook(*_, given=root):\n    {change}\nnet[1].register_forward_pre_hook(hook)", "given"),
    ("def hook(_, given=root):\n    {change}\nnet[0].weight.register_hook(hook)", "given"),
    (
        "def hook(module, *_):\n    if module is net[1]:\n        {change}\n"
        "undo = nn.modules.module.register_module_forward_hook(hook).remove",
        "root",
    ),
    (
        "class Through(torch.autograd.Function):\n    forward = staticmethod(lambda _, h: h.clone())\n"
        "    @staticmethod\n    def backward(_, gradient):\n        {change}\n        return gradient\n"
        "net[1].forward = Through.apply",
        "root",
    ),
]


def program(chance, state):
    make, change, read = state
    ways = []
    for depth in range(chance.randint(1, 3)):
        wrap, way = chance.choice(WRITABLE_HOLDERS if depth == 0 else HOLDERS)
        make, ways = wrap.format(make), [way, *ways]

    def path(name):
        for way in ways:
            name = way.format(name)
        return name

    changer, name = chance.choice(CHANGERS)
    return f"""{SETUP}
class Part(nn.Identity): pass
net, root, undo, done = mlp(Part()), {make}, list, threading.Event()
if {chance.random() < 0.5}:
    threading.Thread(target=done.wait).start()
{changer.format(change=change.format(path(name)))}
try:
    train(net, lambda x, step: (net(x).abs().sum() * (step != 2)).sqrt(), steps=4)  # <-
finally:
    undo(); done.set()
print({read.format(path("root"))})
del root, net
"""


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("state", STATES + OUTLETS, ids=lambda state: f"{state[0]} {state[1]}")
def test_state_in_any_holder_changed_from_any_code(state, seed):
    finds(program(random.Random(f"{state}{seed}"), state), "sqrt", 2, "backward")


def test_a_generator_is_not_advanced_at_the_price_of_the_exact_op():
    result = watched("""
        class Scaled(nn.Linear):
            def forward(self, x):
                return super().forward(x) * next(self.schedule)
        net = Scaled(4, 3)
        net.schedule = (1 / number if number != 3 else nan for number in range(1, 100))
        train(net, lambda x, step: net(x).mean())
        following = next(net.schedule)
    """)
    source = result.run.nan_source
    assert (source.step, source.reproduced) == (2, False)
    assert "takes from a generator" in source.note


def test_iterators_that_the_step_makes_are_its_own():
    finds(
        """
        class Walker:
            def __init__(self, items): self.rest = (item for item in items)
            def take(self): return next(self.rest)
        class Net(nn.Sequential):
            def forward(self, x):
                layers, walker = (layer for layer in self), Walker([2.0])
                first, second = [next(layers) for _ in range(2)]
                return second(first(x)) * walker.take()
        net = Net(*mlp())
        train(net, lambda x, step: (net(x).abs().sum() * (step != 2)).sqrt())  # <-
        """,
        "sqrt", 2, "backward",
    )  # fmt: skip


DURING_THE_REPLAY = """
    import argparse, os, signal, threading, time
    was_replayed = lambda: os.environ.pop("REPLAYED", None)
    flags, settings, drawn = argparse.Namespace(gain=1.0, stop=False), dict(gain=1.0), []
    class Net(nn.Linear):
        def forward(self, x):
            if torch.utils._python_dispatch._get_current_dispatch_mode():
                os.environ.__setitem__("REPLAYED", "1")  # as `[...] =`, it could be a change to settings
                interfere()
            return super().forward(x) * flags.gain * settings["gain"]
    def act(*_):
        flags.stop = settings["stop"] = True
        drawn.append({draw})
        print("acted")
    {setup}
    net = Net(4, 3)
    for step in range(3):
        (net(torch.ones(4)).abs().sum() * (step != 2)).sqrt().backward()  # <-
    if not was_replayed():
        interfere()
    while not flags.stop:
        time.sleep(0.01)
    {end}
"""


def test_what_another_thread_does_meanwhile_stays_done():
    setup = """go, done = threading.Lock(), threading.Lock(); go.acquire(); done.acquire()
    threading.Thread(target=lambda: (go.acquire(), act(), done.release())).start()
    interfere = lambda: (go.release(), done.acquire())"""
    draw = "(random.random(), np.random.rand(), torch.rand(1).item())"
    source = DURING_THE_REPLAY.format(setup=setup, draw=draw, end="")
    finds(source, "sqrt", 2, "backward")


def test_a_signal_is_handled_after_the_replay():
    setup = """earlier = signal.signal(signal.SIGUSR1, act)
    interfere = lambda: signal.raise_signal(signal.SIGUSR1)"""
    end = "signal.signal(signal.SIGUSR1, earlier); del earlier"
    finds(
        DURING_THE_REPLAY.format(setup=setup, draw="random.random()", end=end),
        "sqrt",
        2,
        "backward",
    )


def test_the_random_numbers_of_a_step_are_replayed_while_another_thread_lives():
    finds(
        """
        import threading
        done = threading.Event()
        threading.Thread(target=done.wait).start()
        class Noisy(nn.Module):
            def forward(self, h):
                return checkpoint(F.dropout, h, use_reentrant=False) * random.random() * np.random.rand()
        net = mlp(Noisy())
        train(net, lambda x, step: (out := net(x)).sum() + (out.abs().sum() * (step != 4)).sqrt())  # <-
        done.set()
        """,
        "sqrt", 4, "backward",
    )  # fmt: skip


def test_a_module_that_only_the_replay_imports_is_left_whole(tmp_path, monkeypatch):
    (tmp_path / "late_plugin.py").write_text("known = []\ndef register(): known.append(1)\nregister()\n")
    monkeypatch.syspath_prepend(tmp_path)
    finds(
        """
        class Net(nn.Linear):
            def forward(self, x):
                if torch.utils._python_dispatch._get_current_dispatch_mode():
                    import late_plugin
                return super().forward(x)
        Net(4, 3)(torch.ones(4)).sum().div(0).backward()  # <-
        """,
        "div", 0,
    )  # fmt: skip
    assert sys.modules.pop("late_plugin").known == [1]
