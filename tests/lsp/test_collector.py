import gc
import weakref

from tensorsight_server.lsp import collector


class Cycle:
    def __init__(self):
        self.itself = self


def test_young_garbage_goes_when_idle_and_old_garbage_when_quiet():
    gc.collect()
    tidy = collector.Collector().tidy
    try:
        young, old = weakref.ref(Cycle()), [Cycle() for _ in range(collector.OLD_WHEN_QUIET + 1000)]
        tidy(0)
        assert young()
        tidy(0.1)
        assert not young()
        survivor = weakref.ref(old[0])
        del old
        tidy(0.1)
        assert survivor()
        tidy(collector.QUIET_SECONDS + 1)
        assert not survivor()
    finally:
        gc.enable()
