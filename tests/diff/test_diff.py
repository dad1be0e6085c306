"""`tensorsight diff` on pairs of real runs."""

import json
import shutil
import subprocess

import pytest

from tensorsight.capture.setup import git_commit
from tensorsight.trace import open_run
from tensorsight_server.cli.main import main
from tests.capture.scripts import watched
from tests.local import ROOT

SCRIPT = """
torch.manual_seed({seed})
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.fc = nn.LayerNorm(8, eps={eps}), nn.Linear(8, 8)
    def forward(self, h):
        return h + self.fc({inner})
net = mlp(Block(), nn.BatchNorm1d(8, momentum={momentum}), nn.Dropout(0.1))
optimizer = torch.optim.Adam(net.parameters(), lr={lr})
torch.manual_seed(1)
for step in range({steps}):
    for _ in range({batches}):
        x, y = torch.randn(6, 4), torch.arange(6) % 3
        {edit}
        F.cross_entropy(net(x), y, label_smoothing={smoothing}).backward()
    optimizer.step(); optimizer.zero_grad()
"""
PLAIN = {"seed": 0, "eps": 1e-5, "inner": "self.norm(h)", "momentum": 0.1, "lr": 1e-3, "edit": "pass"}
PLAIN |= {"smoothing": 0, "steps": 4, "batches": 1}
SCALED_NORM = "net[1].norm.forward = lambda h, scale=1: h * scale + 1"
RELEASED = ROOT / "tests" / "trace" / "formats" / "1"


def run(options=(), **changes):
    source = SCRIPT.format(**PLAIN | changes)
    return watched(source, same=False, health=False, observe=False, **dict(options)).run.folder


@pytest.fixture
def diff(capsys):
    def invoke(a, b, *flags):
        status = main(["diff", str(a), str(b), *flags])
        out, err = capsys.readouterr()
        return status, json.loads(out) if flags else out + err

    return invoke


def first(diff, a, b):
    status, found = diff(a, b, "--json")
    assert status == (found["first"] is not None)
    return found["first"] and tuple(found["first"][key] for key in ("step", "module", "phase", "cause"))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"seed": 5}, (0, "Sequential.0", "forward", "weights")),
        ({"edit": "x[0, 0] += step == 2"}, (2, None, "input", "data")),
        ({"edit": "x = x.flip(0)"}, (0, None, "input", "data")),
        ({"edit": "y[1] = 2"}, (0, None, "input", "data")),
        ({"eps": 1.1e-5}, (0, "Sequential.1.norm", "forward", "computation")),
        ({"inner": "self.norm(h).flip(1)"}, (0, "Sequential.1", "forward", "computation")),
        ({"inner": "self.norm(h.detach())"}, (0, "Sequential.1", "backward", "computation")),
        ({"momentum": 0.2}, (0, "Sequential.2", "forward", "computation")),
        ({"smoothing": 0.01}, (0, None, "forward", "computation")),
        ({"lr": 1.1e-3}, (0, "Sequential.0", "optimizer", "computation")),
        (
            {"inner": "self.norm(h * 3 / 3) / 7 * 7"},
            None,
        ),  # rounding noise, which Adam blows up before a norm
        ({"steps": 9}, None),
    ],
)
def test_data_weights_and_computation_are_told_apart(diff, change, expected):
    assert first(diff, run(), run(**change)) == expected


def test_equal_runs_agree_whichever_of_a_steps_batches_were_sampled(diff):
    a, b = run(batches=6, steps=6), run({"sample_every": 1}, batches=6, steps=6)
    assert diff(a, b, "--json") == (0, {"first": None})
    assert "agree in every digit compared, in the 6 steps" in diff(a, b)[1]


def test_a_later_change_has_a_layer_only_where_both_runs_sampled(diff):
    late = {"steps": 8, "inner": "self.norm(h) * (1.1 if step >= 5 else 1)"}
    every, few = {"sample_every": 1}, {"sample_every": 4}
    assert first(diff, run(every, steps=8), run(every, **late)) == (
        5,
        "Sequential.1.fc",
        "forward",
        "unknown",
    )
    assert first(diff, run(few, steps=8), run(few, **late)) == (5, None, "forward", "unknown")


def test_the_report_lists_what_changed_and_no_secret(diff, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "hunter2")
    monkeypatch.setattr("sys.argv", ["train.py", "--eps", "1e-5", "--api-key", "swordfish"])
    a = run()
    monkeypatch.setattr("sys.argv", ["train.py", "--eps", "0.1", "hf_token=swordfish"])
    b = run(eps=0.1, lr="np.float64(0.01)")
    status, words = diff(a, b)
    assert status == 1 and words.startswith("The runs part at step 0 in net.1.norm, in the forward pass: ")
    assert "arguments: --eps 1e-5 --api-key … → --eps 0.1 hf_token=…" in words
    main(["report", str(a), "-o", str(a / "report.html")])
    assert "swordfish" not in (a / "report.html").read_text() + open_run(a).arguments
    assert "eps of net.1.norm: 1e-05 → 0.1" in words and "optimizer lr: 0.001 → 0.01" in words
    assert "text of script.py" in words and "the first data, the initial weights" in words
    assert "curves    A " in words and b"hunter2" not in (a / "rank-0.jsonl").read_bytes()


def test_a_layers_later_call_is_not_put_on_the_line_of_its_first(diff):
    a, b = (run(inner=f"self.norm(self.norm(h), {scale})", edit=SCALED_NORM) for scale in (1, 2))
    found = diff(a, b, "--json")[1]["first"]
    assert found["module"] == "Sequential.1.norm" and found["what"].startswith("in call 2 of this pass")


def test_calls_that_were_not_trained_on_do_not_vouch_for_the_data(diff):
    acting = "[net(torch.ones(6, 4)).sum().item() for _ in range(9)]; x = x * %d"
    found = diff(run(edit=acting % 1), run(edit=acting % 2), "--json")[1]
    assert found["first"]["step"] == 0 and not found["same"].get("the first data")


def test_two_ranks(diff, tmp_path):
    shutil.copy(run() / "rank-0.jsonl", tmp_path / "rank-0.jsonl")
    shutil.copy(run(edit="x += 1") / "rank-0.jsonl", tmp_path / "rank-1.jsonl")
    for b in (f"{tmp_path}:1", tmp_path / "rank-1.jsonl"):
        found = diff(tmp_path, b, "--json")[1]
        assert [each["rank"] for each in found["runs"]] == [0, 1] and found["first"]["cause"] == "data"
        assert found["same"]["the initial weights"] and not found["same"]["the weights at step 2"]
    status, words = diff(tmp_path, f"{tmp_path}:2")
    assert status == 2 and "has no rank 2" in words


def test_traces_of_the_released_format(diff, tmp_path):
    assert first(diff, RELEASED, RELEASED) is None
    log = (RELEASED / "rank-0.jsonl").read_text()
    (tmp_path / "rank-0.jsonl").write_text(
        log.replace("-0.08272393047809601", "-0.07").replace("-2.33867", "-2.4")
    )
    assert first(diff, RELEASED, tmp_path) == (1, "fc", "forward", "unknown")
    assert first(diff, RELEASED, run())[0] == 0


def test_runs_with_nothing_in_common_are_an_error(diff):
    status, words = diff(run(), run(steps=0))
    assert status == 2 and "no step in common" in words


def test_the_commit_is_read_without_git(tmp_path):
    def git(*words, home=tmp_path):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
        return subprocess.check_output(["git", *identity, *words], cwd=home, text=True).strip()

    git("init", "-q", "-b", "v1.2/x")
    assert git_commit(tmp_path) is None
    git("commit", "-q", "--allow-empty", "-m", "one")
    git("worktree", "add", "-q", "other")
    git("commit", "-q", "--allow-empty", "-m", "two", home=tmp_path / "other")
    for _ in ("loose", "packed"):
        for home in (tmp_path, tmp_path / "other"):
            assert git_commit(home) == git("rev-parse", "HEAD", home=home)
        git("pack-refs", "--all")


AGENT = """
torch.manual_seed(0)
actor, critic = mlp(), mlp({middle})
optimizer = torch.optim.SGD([*actor.parameters(), *critic.parameters()], 0.1)
for update in range(4):
    states = torch.randn(12, 4)
    for state in states:
        scores = actor(state)
    optimizer.zero_grad()
    (actor(states) * critic(states)).mean().backward()
    optimizer.step()
"""


def test_an_agent_that_acts_with_gradients_has_its_training_pass_compared(diff):
    a, again, b = (
        watched(AGENT.format(middle=middle), same=False, health=False).run.folder
        for middle in ("nn.LeakyReLU(0.1)", "nn.LeakyReLU(0.1)", "nn.LeakyReLU(0.2)")
    )
    assert first(diff, a, again) is None
    assert first(diff, a, b) == (0, "Sequential#2.1", "forward", "computation")
