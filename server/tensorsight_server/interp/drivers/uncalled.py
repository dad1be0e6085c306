"""Runs a file's classes and functions on made-up arguments, users before what they use."""

import ast
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ...syntax.mentions import mentions
from ...syntax.outline import Def, parameters
from ...values import Rest, Seq, Tensor, Unknown, Value
from ..core.budget import BUILDER_STEPS, MAX_RESTARTS, Restart
from ..core.containers import Keywords
from ..core.machine import Machine
from ..core.objects import MODULE, OPAQUE, Bound, Class, Descriptor, Function, Module, Object
from ..core.path import Evidence, Raised, Root
from ..heuristics.definitions import Definition, definitions, handles_tensors, holds, methods, users_first
from ..heuristics.guesses import guess_from_comments, guess_input
from ..heuristics.known_names import IDS, PER_SAMPLE
from ..heuristics.usage import unpacking
from ..python.attributes import own_member, user_member
from ..python.functions import CONSTRUCTORS, innermost
from ..python.scopes import own_value
from .builders import given_arguments
from .construction import construct
from .coverage import Coverage, is_complete, is_in_own_names
from .inputs import arguments_for
from .roots import enter


class Uncalled:
    """Runs each definition that no earlier entry point has run on known shapes."""

    def __init__(self, m: Machine) -> None:
        assert m.module.parsed
        self.m, self.module, self.parsed = m, m.module, m.module.parsed
        self.coverage = Coverage(m)

    def run(self) -> None:
        m = self.m
        nodes = users_first(self.parsed, definitions(self.parsed.tree.body), m.focus)
        target = self._focused(nodes)
        for node in nodes:
            is_home = m.focus is None or holds(node, m.focus.lines.start)
            is_wanted = is_home or (target and not self.coverage.frames(target))
            is_settled = target and self.coverage.is_good(target, Evidence.MODEL)
            if isinstance(node, ast.ClassDef) and is_wanted and not is_settled:
                self._run_model(node)
        for node in nodes:
            if m.focus is None or holds(node, m.focus.lines.start):
                self._run_leftovers(node, target)
            elif target and target in nodes and not self.coverage.frames(target):
                self._run_leftovers(node, None)
        done: set[ast.AST] = set()
        while waiting := [node for node in m.log.defined if node not in done]:
            for inner in waiting:
                done.add(inner)
                self._run_local(inner)

    def run_parents(self, caller: Module) -> None:
        """Run another file's models that build classes of this one, for the flags and ranks they give."""
        assert caller.parsed
        m, own = self.m, {node.name: node for node in definitions(self.parsed.tree.body)}
        for node in users_first(caller.parsed, definitions(caller.parsed.tree.body), None):
            wanted = [own[name] for name in mentions(node).called & own.keys()]
            if isinstance(node, ast.ClassDef) and any(
                isinstance(each, ast.ClassDef) and each not in m.log.constructions for each in wanted
            ):
                root = Root(Evidence.MODEL, assumed=True, is_foreign=True)
                enter(m, caller.scope, root, partial(self._run_parent, caller, node.name))

    def _run_parent(self, module: Module, name: str) -> None:
        if isinstance(cls := own_value(self.m, module.scope, name), Class) and cls.is_a(MODULE):
            self._forward(construct(self.m, cls))

    def _focused(self, nodes: list[Definition]) -> Def | None:
        focus = self.m.focus
        inner = [
            item for node in nodes for item in (methods(node) if isinstance(node, ast.ClassDef) else [node])
        ]
        return next((node for node in inner if focus and node.lineno == focus.lines.start), None)

    def _value(self, node: Definition) -> Value | None:
        if known := self.m.log.defined.get(node):
            return known[0]
        name = ast.copy_location(ast.Name(node.name), node)
        enter(self.m, self.module.scope, Root(Evidence.FUNCTION), partial(self.m.evaluate, name))
        return self.m.log.defined.get(node, (None,))[0]

    def _run_model(self, node: ast.ClassDef) -> None:
        m, cls = self.m, self._value(node)
        if not isinstance(cls, Class) or not cls.is_a(MODULE):
            return
        own = {method.name: method for method in methods(node)}
        main = own.get("forward") or own.get("__init__")
        if main is None or self.coverage.is_good(main, Evidence.MODEL):
            return
        instance, root = m.log.instances.get(node, (None, None))
        # Only a script's own instance can be at fault, and only if no unseen code may have changed it.
        is_built = root is not None and root.evidence is Evidence.SCRIPT
        is_own = m.only_reports or not (root and root.is_foreign)
        if instance and is_built and is_own and not self.coverage.has_run(main):
            root = Root(Evidence.MODEL, assumed=OPAQUE in instance.attributes)
            enter(m, cls.scope.closure, root, partial(self._forward, instance))
        lacks_names = (
            is_built and not m.only_reports and not all(map(is_in_own_names, self.coverage.frames(main)))
        )
        if lacks_names or not self.coverage.is_good(main, Evidence.MODEL):
            root = Root(Evidence.MODEL, assumed=is_built)
            enter(m, cls.scope.closure, root, lambda: self._forward(self._build(cls)))

    def _build(self, cls: Class) -> Value:
        m = self.m
        if not m.only_reports and cls.node not in m.log.constructions:
            self._run_builder(cls)
        instance = construct(m, cls, like=None if m.only_reports else given_arguments(m, cls))
        if isinstance(instance, Object) and cls.node:
            m.log.instances[cls.node] = instance, m.root
        return instance

    def _run_builder(self, cls: Class) -> None:
        """Run the first function of the file that constructs the class, as far as that construction."""
        m = self.m
        nodes = (node for node in definitions(self.parsed.tree.body) if isinstance(node, Def))
        node = next((node for node in nodes if cls.name in mentions(node).calls), None)
        function = node and innermost(own_value(m, self.module.scope, node.name))
        if not function:
            return
        limit, rewind = m.budget.steps + BUILDER_STEPS, m.log.checkpoint()
        path = m.path.aside(m.root)
        path.should_restart = lambda: cls.node in m.log.constructions or m.budget.steps > limit
        with suppress(Restart, Raised), m.diverted(path, m.frame):
            self._apply(function, function, 0, arguments_for(m, function, 0, False))
        rewind()
        m.root.takes_defaults = True  # another builder may choose otherwise

    def _forward(self, instance: Value) -> None:
        if isinstance(instance, Object):
            forward = user_member(self.m, instance.ancestors, "forward")
            inner = innermost(forward)
            if forward and inner:
                self._call(Bound(forward, instance), inner, 1, is_forward=True)

    def _call(self, callee: Value, function: Function, skip: int, is_forward: bool) -> None:
        """Call a function on made-up arguments, and again whenever uses or guesses tell more of them."""
        m = self.m
        arguments = arguments_for(m, function, skip, is_forward)
        inputs: list[tuple[ast.arg, Tensor]] = []
        for node, _ in parameters(function.node):
            value = arguments.get(node.arg)
            if isinstance(value, Tensor):
                inputs.append((node, value))
            elif isinstance(value, Seq):  # each item goes by the name that it is unpacked into
                pairs = zip(unpacking(function.node, node.arg), value.items, strict=False)
                items = [(ast.copy_location(ast.arg(name.id), name), item) for name, item in pairs]
                inputs += [(name, item) for name, item in items if isinstance(item, Tensor)]
        for node, tensor in inputs:
            if IDS.fullmatch(node.arg) or PER_SAMPLE.fullmatch(node.arg):
                guess_input(m, function, node, tensor)
        mark, assumed, frames, rewind = m.trail.mark(), m.root.assumed, len(m.log.frames), m.log.checkpoint()
        for _ in range(MAX_RESTARTS):
            again = self._learn(partial(self._apply, callee, function, skip, arguments), inputs)
            again |= any([guess_input(m, function, node, tensor) for node, tensor in inputs])  # noqa: C419
            if not (guess_from_comments(m, m.log.frames[frames:]) or again):
                return
            m.trail.undo(mark)
            rewind()
            m.root.assumed = assumed
        self._apply(callee, function, skip, arguments)

    def _learn(self, run: Callable[[], None], inputs: list[tuple[ast.arg, Tensor]]) -> bool:
        """Make a call. Returns whether it has taught ranks of its inputs that would have told more before."""
        m, facts, frames = self.m, self.m.root.facts, len(self.m.log.frames)
        rests = [axis for _, tensor in inputs for axis in facts.shape(tensor.shape) if isinstance(axis, Rest)]

        def knows_ranks() -> bool:
            return all(rest in facts.axes and Rest not in map(type, facts.shape((rest,))) for rest in rests)

        try:
            with m.diverted(replace(m.path, should_restart=knows_ranks if rests else None), m.frame):
                run()
        except Restart:
            return True
        return any(rest in facts.axes for rest in rests) and not all(map(is_complete, m.log.frames[frames:]))

    def _apply(self, callee: Value, function: Function, skip: int, arguments: Keywords) -> None:
        signature, m = function.node.args, self.m
        count = max(len(signature.posonlyargs) - skip, 0)
        values = [(name, m.current(value)) for name, value in arguments.items()]
        args = tuple(value for _, value in values[:count])
        if signature.vararg and not values:
            args = (Unknown("nothing shows what it is given"),)
        m.call(callee, args, dict(values[count:]))

    def _run_leftovers(self, node: Definition, target: Def | None) -> None:
        if not isinstance(node, ast.ClassDef):
            return self._run_function(node)
        cls = self._value(node)
        if not isinstance(cls, Class):
            return None
        for method in users_first(self.parsed, list(methods(node)), self.m.focus):
            is_wanted = target is None or method is target or not self.coverage.frames(target)
            if is_wanted and self._needs_run(method, cls.is_a(MODULE)):
                self._run_method(cls, node, method)
        return None

    def _needs_run(self, node: Definition, in_module: bool = False) -> bool:
        if self.coverage.is_good(node) or any(
            frame.caller and not frame.caller.function and frame.root.evidence > Evidence.RUN
            for frame in self.coverage.frames(node)
        ):
            return False
        return handles_tensors(node) or (in_module and "forward" in node.name)

    def _run_function(self, node: Def) -> None:
        if self._needs_run(node) and isinstance(function := self._value(node), Function):
            action = partial(self._call, function, function, 0, False)
            enter(self.m, function.scope.closure, Root(Evidence.FUNCTION), action)

    def _run_method(self, cls: Class, home: ast.ClassDef, node: Definition) -> None:
        m = self.m
        instance, root = m.log.instances.get(home, (None, Root(Evidence.FUNCTION)))

        def action() -> None:
            member = own_member(m, cls, node.name)
            kind = member.kind if isinstance(member, Descriptor) else "method"
            known = m.log.defined.get(node)
            function = known[0] if known else None
            if not isinstance(function, Function):
                return
            if kind == "staticmethod":
                self._call(function, function, 0, node.name == "forward")
            elif node.name in CONSTRUCTORS:
                self._build(cls)
            else:
                receiver = cls if kind == "classmethod" else instance or self._build(cls)
                self._call(Bound(function, receiver), function, 1, "forward" in node.name)

        variant = root.variant(Evidence.FUNCTION)
        variant.guess = None
        variant.assumed = True  # other methods may have changed the instance by now
        enter(m, cls.scope.closure, variant, action)

    def _run_local(self, node: ast.AST) -> None:
        """A class or function that is defined inside a function."""
        value, root = self.m.log.defined[node]
        focus = self.m.focus
        if not isinstance(node, Definition) or (focus and node.lineno not in focus.lines):
            return
        if isinstance(value, Class) and isinstance(node, ast.ClassDef) and value.scope.closure.parent:
            self._run_model(node)
            self._run_leftovers(node, None)
        elif (
            isinstance(value, Function)
            and value.scope.closure is value.scope
            and value.scope.parent
            and self._needs_run(node)
        ):
            variant = root.variant(Evidence.FUNCTION)
            variant.assumed = True
            enter(self.m, value.scope, variant, partial(self._call, value, value, 0, False))
