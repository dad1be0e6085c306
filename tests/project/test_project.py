from tensorsight_server.project import Project
from tests.texts import write_files


def write(root, *names):
    write_files(root, dict.fromkeys(names, "x = 1\n"))


def test_imports_resolve_as_python_would(tmp_path):
    work, site = tmp_path / "work", tmp_path / "site"
    write(
        work,
        "train.py",
        "util.py",
        "pkg/__init__.py",
        "pkg/a.py",
        "pkg/sub/b.py",
        "src/lib/c.py",
        "dep/data.txt",
    )
    write(site, "util.py", "dep/__init__.py")
    project, script = Project([work], [site]), work / "train.py"
    assert project.find_module("util", script) == work / "util.py"
    assert project.find_module("pkg.sub.b", script) == work / "pkg/sub/b.py"
    assert project.find_module("lib.c", script) == work / "src/lib/c.py"
    assert project.find_module("dep", script) == site / "dep/__init__.py"
    assert project.find_module("a", work / "pkg/sub/b.py", level=2) == work / "pkg/a.py"
    assert project.find_module("", work / "pkg/a.py", level=1) == work / "pkg/__init__.py"
    assert project.find_module("missing", script) is None
    assert project.find_module("a", script, level=99) is None


def test_an_open_text_hides_the_disk_until_it_is_dropped(tmp_path):
    write(tmp_path, "a.py")
    project, path = Project([tmp_path]), tmp_path / "a.py"
    on_disk = project.parsed(path)
    assert project.parsed(path) is on_disk
    project.set_text(path, "y = 2\n")
    assert project.parsed(path).source.text == "y = 2\n"
    project.drop_text(path)
    path.write_text("longer = 3\n")
    assert project.parsed(path).source.text == "longer = 3\n"
