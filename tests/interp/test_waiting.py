"""Guards that only delay a call. Real torch says whether, and where, each loop fails."""

import pytest

from tensorsight_server.interp import analyze
from tests.checks.scripts import failure
from tests.interp.checking import MAIN, project_of

PRELUDE = """import argparse, itertools, random, torch
from collections import deque
from torch import nn
net = nn.Linear(4, 2)
def bad(width):
    return net(torch.randn(16, width))
def ends():
    return random.random() < 0.01
parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=500)
args = parser.parse_args([])
loader = torch.utils.data.DataLoader(torch.zeros(3000, 4), batch_size=2)
class Ring:
    def __init__(self):
        self.size = 0
    def add(self):
        self.size = min(self.size + 1, 800)
def learn(buffer, least=16, width=5):
    if len(buffer) < least:
        return
    bad(width)
"""
FAILING = """
buffer = []
for step in range(10000):
    buffer.append(step)
    learn(buffer)

buffer = deque(maxlen=100)
for episode in range(40):
    done = False
    while not done:
        buffer.append(torch.zeros(4))
        done = ends()
        learn(buffer)

buffer = []
for episode in range(600):
    for t in itertools.count():
        buffer.append(t)
        learn(buffer)
        if ends():
            break

buffer = deque(maxlen=100)
for episode in range(9):
    for t in range(200):
        buffer.append(t)
        learn(buffer)
        if ends():
            break

for step, x in enumerate(loader):
    if step >= args.steps:
        break
    bad(5)

for step, x in enumerate(loader):
    if step >= 100 * args.steps:
        break
    bad(5)

for step, x in enumerate(loader):
    if step >= 100 * args.steps:
        break
bad(5)

step = 0
for epoch in range(3):
    for x in loader:
        step += 1
        if step >= 9000:
            break
    if step >= 9000:
        break
    bad(5)

for step in range(5000):
    if step > 1000 and step % 4 == 0:
        bad(5)

for step in range(5000):
    if step < args.steps:
        continue
    bad(5)

for step, x in enumerate(loader):
    if (step + 1) % 8 == 0:
        bad(5)

step = 0
while True:
    step += 1
    if not step < 3000:
        bad(5)

ring = Ring()
for step in range(5000):
    ring.add()
    if ring.size >= 64:
        bad(5)
"""
HEALTHY = """
buffer = []
for step in range(1000):
    buffer.append(step)
    learn(buffer, 5000)

buffer = deque(maxlen=10)
for step in range(1000):
    buffer.append(step)
    learn(buffer)

step = 0
while step < 2000:
    step += 1
    if step > 5000:
        bad(5)

for step in range(1, 1000):
    if step % 5000 == 0:
        bad(5)

last = torch.zeros(1)
for step in range(1000):
    if step > 0:
        net(last)
    last = torch.zeros(4)

last, seen = torch.zeros(1), deque(maxlen=8)
for step in range(20):
    seen.append(step)
    if len(seen) >= 4:
        net(last)
    last = torch.zeros(4)

for step in range(1000):
    if step > 10 and eval("False"):
        bad(5)

for step in range(1000):
    if step > 10:
        if not eval("False"):
            continue
        bad(5)

width = len(eval("[1, 2]"))
for step in range(1000):
    if width > 3:
        bad(5)

for step in range(1000):
    if step >= eval("5000"):
        bad(5)

for step in range(1000):
    if step >= 0:
        break
    bad(5)

for step in range(1000):
    if step > 600:
        break
    if step > 700:
        bad(5)

for step in range(0, 1000, 2):
    if step % 2 == 1:
        bad(5)

for step in range(1000):
    x = torch.zeros(4 if step % 2 == 0 else 5)
    if step % 2 == 0:
        net(x)
"""


def errors(program):
    reports = analyze(project_of(PRELUDE + program), MAIN, strict=True, only_reports=True).reports
    return [report.location.span.line for report in reports]


@pytest.mark.parametrize("program", FAILING.strip().split("\n\n"))
def test_a_failure_behind_a_guard_that_waits_is_reported(program):
    assert errors(program) == [failure(PRELUDE + program)[0]] == [6]


@pytest.mark.parametrize("program", HEALTHY.strip().split("\n\n"))
def test_code_that_is_never_reached_in_that_state_stays_quiet(program):
    assert failure(PRELUDE + program) is None
    assert errors(program) == []
