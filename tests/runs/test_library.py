import shutil

import pytest

from tensorsight.trace.fingerprints import fingerprints
from tensorsight.trace.records import NanSource, Observed, ObservedFile
from tensorsight_server.project import Project
from tensorsight_server.runs.library import RunLibrary
from tests.texts import write_files
from tests.trace.making import sample, start, write_run

CODE = "y = x.log()"


def nan_in(file):
    return NanSource(1, "forward", str(file), 2, "log", reproduced=True, code=CODE)


def script(path):
    write_files(path.parent, {path.name: f"x = 1\n{CODE}\n"})
    return path


def place(project):
    found = RunLibrary(project).first_nan()["place"]
    return found["file"], found["line"]


def test_a_run_from_a_cluster_maps_to_the_local_file(tmp_path):
    local = script(tmp_path / "src" / "net" / "model.py")
    write_run(tmp_path / ".tensorsight", nan_in("/scratch/job7/src/net/model.py"), cwd="/scratch/job7/out")
    assert place(Project([tmp_path])) == (str(local), 2)


def test_a_run_from_windows_maps_too(tmp_path):
    local = script(tmp_path / "train.py")
    write_run(tmp_path / ".tensorsight", nan_in(r"C:\Users\me\proj\train.py"), cwd=r"C:\Users\me\proj")
    assert place(Project([tmp_path])) == (str(local), 2)


def test_an_installed_package_maps_to_the_local_environment_and_never_to_a_namesake(tmp_path):
    script(tmp_path / "work" / "model.py")
    installed = script(tmp_path / "env" / "lib" / "model.py")
    recorded = "/opt/python/site-packages/lib/model.py"
    write_run(tmp_path / "work" / ".tensorsight", nan_in(recorded), cwd="/scratch")
    assert place(Project([tmp_path / "work"], [tmp_path / "env"])) == (str(installed), 2)
    assert place(Project([tmp_path / "work"])) == (recorded, 2)


def test_a_copied_project_means_its_own_files(tmp_path):
    original = script(tmp_path / "one" / "train.py")
    write_run(tmp_path / "one" / ".tensorsight", nan_in(original), cwd=str(original.parent))
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    assert place(Project([tmp_path / "two"])) == (str(tmp_path / "two" / "train.py"), 2)


def test_a_line_is_followed_through_edits(tmp_path):
    path, project = script(tmp_path / "train.py"), Project([tmp_path])
    write_run(tmp_path / ".tensorsight", nan_in(path), cwd=str(tmp_path))
    project.set_text(path, f"import torch\n\nif True:\n    {CODE}\n")
    assert place(project) == (str(path), 4)


TWICE = "x = start()\nx = x.sqrt()\nx = x.sqrt()\nend(x)\n"


@pytest.mark.parametrize("is_recorded", [True, False])
@pytest.mark.parametrize(
    ("guilty", "text", "line"),
    [
        (3, "a\nb\n" + TWICE, 5),
        (2, "a\n" + TWICE + "b\n", 3),
        (3, "x = start()\nx = x.sqrt()\nx = x.sqrt()  # here\nend(x)\n", 3),
        (3, "with mode:\n  x = start()\n  x = x.sqrt()\n  x = x.sqrt()\nend(x)\n", 4),
        (2, "end(x)\nx = start()\nx = x.sqrt()\nx = x.sqrt()\n", 3),
        (3, "a\nx = start()\nx = x.abs()\nx = x.sqrt()\nend(x)\nb\n", 4),
        (2, "a\nx = start()\nx = x.abs()\nx = x.sqrt()\nend(x)\nb\n", None),
        (3, "x = start()\nx = x.sqrt()\nx = x.abs().sqrt()\nend(x)\n", None),
        (2, "x = start()\nx = x.sqrt()\nend(x)\n", None),
        (3, "", None),
    ],
)
def test_one_of_two_equal_lines_is_followed_and_never_the_other(tmp_path, is_recorded, guilty, text, line):
    """The text that ran is known from the run, or else from the first look at the file."""
    path, project = tmp_path / "train.py", Project([tmp_path])
    path.write_text(TWICE)
    nan = NanSource(1, "forward", str(path), guilty, "sqrt", reproduced=True, code="x = x.sqrt()")
    observed = Observed(0, True, (ObservedFile(str(path), fingerprints(TWICE.split("\n"))),))
    write_run(tmp_path / ".tensorsight", nan, *[observed] * is_recorded, cwd=str(tmp_path))
    library = RunLibrary(project)
    if not is_recorded:
        library.first_nan()
    project.set_text(path, text)
    now = library.first_nan()["place"]
    assert (None if now.get("changed") else now["line"]) == line
    project.set_text(path, TWICE)
    assert library.first_nan()["place"]["label"] == f"train.py:{guilty}"


def test_the_state_changes_only_when_there_is_news(tmp_path):
    library = RunLibrary(Project([tmp_path]))
    empty = library.state()
    assert library.view(None, None, None) is None
    trace = start(tmp_path / ".tensorsight")
    started = library.state()
    trace.flush()  # as a heartbeat does
    assert empty != started == library.state()
    for step in range(2):  # the second is thinned out of the log, and only in the snapshot
        before = library.state()
        trace.sample(sample(step))
        trace.flush()
        assert library.state() != before
    before = library.state()
    trace.close(0)
    assert before != library.state() == library.state()


def test_an_unreadable_run_says_why_and_the_others_still_open(tmp_path):
    good = write_run(tmp_path / ".tensorsight", started=1.0)
    write_run(tmp_path / ".tensorsight", started=2.0, version=2)
    library = RunLibrary(Project([tmp_path]))
    assert "trace format 2" in library.view(None, None, None)["error"]
    assert library.view(good.folder, None, 1)["sample"]["step"] == 1
    assert library.first_nan() is None


def test_a_script_that_ran_no_model_does_not_hide_the_run_before_it(tmp_path):
    traces, library = tmp_path / ".tensorsight", RunLibrary(Project([tmp_path]))
    write_run(traces, nan_in(script(tmp_path / "train.py")), run="train", started=1.0)
    start(traces, run="prepare", started=2.0).close(0)
    assert [run["name"] for run in library.describe_runs()] == ["train", "prepare"]
    assert library.first_nan()["op"] == "log"
