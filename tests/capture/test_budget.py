"""Which steps are sampled, on a clock that only the steps move."""

import itertools

import pytest

from tensorsight.sampling import budget


class Training:
    def __init__(self):
        self.now, self.spent, self.step, self.budget = 0.0, 0.0, 0, budget.Budget()

    def run(self, seconds, plain, told=0.0, untold=0.0, passes=1):
        """The time of each sampled step. A sample adds `told`, which the budget hears of, and `untold`."""
        sampled, end = {}, self.now + seconds
        while self.now < end:
            for _ in range(passes):
                if self.budget.admits(self.step):
                    sampled.setdefault(self.step, self.now)
                    self.budget.spend(told)
                    self.now, self.spent = self.now + told + untold, self.spent + told + untold
                self.now += plain
            self.step += 1
        return sampled


@pytest.fixture
def training(monkeypatch):
    training = Training()
    monkeypatch.setattr(budget, "perf_counter", lambda: training.now)
    return training


def gaps(sampled):
    return [later - earlier for earlier, later in itertools.pairwise(sampled.values())]


def test_a_short_run_has_a_history(training):
    assert list(training.run(0.1, 0.001, told=0.002)) == [0, 1, 2, 8, 32]


def test_after_a_second_only_the_clock_picks_steps(training):
    assert list(training.run(3, 0.004, told=0.02)) == [0, 1, 2, 8, 32, 128, 597]


def test_slower_steps_are_picked_by_the_clock_alone(training):
    assert list(training.run(6, 0.08, told=0.02)) == [0, 1, 2, 25, 48, 71]


@pytest.mark.parametrize(("told", "untold"), [(0.0025, 0.0), (0.0005, 0.002), (0.0, 0.0025)])
@pytest.mark.parametrize("passes", [1, 3])
def test_samples_take_their_share_whether_or_not_their_cost_is_told(training, told, untold, passes):
    training.run(5, 0.002, told, untold, passes)
    training.spent = 0.0
    training.run(200, 0.002, told, untold, passes)
    assert training.spent / 200 == pytest.approx(budget.SHARE, rel=0.05)


def test_cheap_samples_come_four_times_a_second(training):
    training.run(5, 0.001)
    assert gaps(training.run(2, 0.001)) == pytest.approx([0.25] * 7, abs=0.002)


@pytest.mark.parametrize("plain", [0.01, 0.3, 0.6, 30])
def test_dear_samples_are_at_most_two_seconds_or_one_step_apart(training, plain):
    waits = gaps(training.run(600, plain, told=0.05))[8:]
    assert max(waits) <= max(2, plain + 0.051) and min(waits) > 1


@pytest.mark.parametrize(("untold", "apart"), [(0.0, 1), (0.02, 3), (0.5, 8)])
def test_slow_steps_are_sampled_as_often_as_their_cost_on_the_device_allows(training, untold, apart):
    training.run(30, 1.6, told=0.002, untold=untold)
    steps = list(training.run(300, 1.6, told=0.002, untold=untold))
    assert {later - earlier for earlier, later in itertools.pairwise(steps)} <= {apart, apart + 1} - {2}


def test_a_pause_in_a_sampled_step_is_not_paid_off_for_long(training):
    training.run(5, 0.01)
    training.budget.hurry()
    assert training.run(1, 0.01, untold=60)
    assert max(gaps(training.run(5, 0.01))) < 0.3


def test_a_hurry_gets_the_next_step_only(training):
    training.run(3, 0.01, told=0.05)
    training.budget.hurry()
    step = training.step
    assert list(training.run(0.5, 0.01, told=0.05)) == [step]


def test_a_step_has_at_most_four_sampled_passes(training):
    assert [training.budget.admits(0) for _ in range(6)] == [True] * 4 + [False] * 2
