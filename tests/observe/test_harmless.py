"""The trace function changes nothing for the program, and gets out of the way."""

import sys

from tensorsight.observe import follower
from tests.capture.scripts import watched

LOOP = "model = mlp(); train(model, lambda x, step: model(x).sum())"


def test_a_debugger_that_is_there_first_stays_and_hears_every_line():
    lines = []

    def debugger(frame, event, argument):
        if frame.f_code.co_name == "train":
            lines.append(frame.f_lineno)
            return debugger
        return None

    sys.settrace(debugger)
    try:
        watched(LOOP)  # runs it unwatched, then watched
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(None)
    assert lines and lines == 2 * lines[: len(lines) // 2]


def test_a_debugger_that_starts_in_the_first_step_stays():
    try:
        result = watched(
            """
            import sys
            def debugger(frame, event, argument):
                return None
            model = mlp()
            def loss_of(x, step):
                if step == 0:
                    sys.settrace(debugger)
                return model(x).sum()
            train(model, loss_of)
            """,
            same=False,
        )
        assert sys.gettrace() is result.names["debugger"]
    finally:
        sys.settrace(None)


def test_the_program_does_not_think_that_it_is_being_debugged_and_is_left_alone_later():
    gettrace = sys.gettrace
    result = watched(
        """
        import sys
        model, asked, followed = mlp(), [], []
        def loss_of(x, step):
            asked.append(sys.gettrace())
            followed.append(sys._getframe().f_trace is not None)
            return model(x).sum()
        train(model, loss_of)
        """,
        same=False,
    )
    assert result.names["asked"] == [None] * 7
    assert result.names["followed"] == [True] * 4 + [False] * 3
    assert sys.gettrace is gettrace and gettrace() is None


def test_no_tensor_lives_longer():
    """The model's own inputs are left out: a replay may need them."""
    watched("""
        import weakref
        model = mlp()
        def batches():
            while True:
                batch = torch.zeros(2)
                yield batch
        def main():
            source, earlier = batches(), []
            for step in range(8):
                x = next(source)
                earlier.append(weakref.ref(x))
                model(torch.zeros(6, 4)).sum().backward()
                del x
                print([ref() is None for ref in earlier[:-2]])
        main()
    """)


def test_code_that_uses_its_own_locals_and_closures_works_as_ever():
    watched("""
        def snapshot(x):
            before = locals()
            y = x + 1
            return sorted(before)
        def counter(x):
            count = 0
            def bump():
                nonlocal count
                count += 1
            for _ in range(3):
                bump()
            return count
        class Proxy:
            def __getattribute__(self, name):
                if not name.startswith("__"):
                    print("asked", name)
                return object.__getattribute__(self, name)
        class Net(nn.Module):
            def forward(self, x, proxy):
                return proxy.missing if x is None else x
        print(snapshot(torch.zeros(1)), counter(torch.zeros(1)))
        Net()(torch.zeros(1), Proxy())
    """)


def test_a_fault_costs_one_warning_and_only_the_observed_shapes(monkeypatch):
    monkeypatch.setattr(follower, "look_at", lambda value: 1 / 0)
    result = watched(LOOP)
    assert result.stderr.count("tensorsight: ") == 1 and "ZeroDivisionError" in result.stderr
    assert result.run.steps == 7 and list(result.run.samples()) and sys.gettrace() is None
