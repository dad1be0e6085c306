from tensorsight_server.ide.callers import CallerIndex
from tensorsight_server.project import Project
from tensorsight_server.project.walk import walk
from tests.texts import write_files


def callers_of(root, name, files, open_files=()):
    index = CallerIndex(Project([root]))
    write_files(root, files)
    for folder, names in walk(root):
        for file in (folder / each for each in names if each.endswith(".py")):
            index.index(file, in_package="__init__.py" in names)
    opened = [root / file for file in open_files]
    return [path.relative_to(root).as_posix() for path in index.callers(root / name, opened)]


def test_a_script_is_reached_through_the_modules_between(tmp_path):
    files = {
        "layers.py": "",
        "model.py": "from layers import Block",
        "train.py": "import model",
        "other.py": "import os",
    }
    assert callers_of(tmp_path, "layers.py", files) == ["train.py", "model.py"]


def test_a_script_with_a_namesake_beside_it_is_no_caller(tmp_path):
    files = {f"{folder}/main.py": "import utils" for folder in "abc"} | {"a/utils.py": "", "b/utils.py": ""}
    assert callers_of(tmp_path, "a/utils.py", files) == ["a/main.py", "c/main.py"]
    files = {f"{folder}/main.py": "import agent" for folder in "de"} | {"d/parts.py": "", "e/agent.py": ""}
    assert callers_of(tmp_path, "d/parts.py", files | {"d/agent.py": "import parts"}) == [
        "d/main.py",
        "d/agent.py",
    ]


def test_in_a_package_a_closed_script_must_name_something_of_the_file(tmp_path):
    files = {
        "zoo/__init__.py": "from .vit import *",
        "zoo/vit.py": "class ViT: ...",
        "zoo/uses.py": "from zoo.vit import ViT",
        "a.py": "from zoo import (\n  Config,\n  ViT,\n)",
        "b.py": "from zoo import ResNet",
        ".venv/c.py": "from zoo import ViT",
        "env/pyvenv.cfg": "",
        "env/d.py": "from zoo import ViT",
    }
    assert callers_of(tmp_path, "zoo/vit.py", files) == ["a.py"]
    assert callers_of(tmp_path, "zoo/vit.py", files, ["b.py"]) == ["b.py", "a.py"]
    assert callers_of(tmp_path, "zoo/other.py", files | {"zoo/other.py": "class ViT: ..."}) == []


def test_an_open_script_reaches_a_package_that_has_no_init_file(tmp_path):
    files = {"zoo/parts.py": "", "zoo/net.py": "from zoo import parts", "a.py": "from zoo.net import Net"}
    assert callers_of(tmp_path, "zoo/parts.py", files, ["a.py"])[0] == "a.py"


def test_a_packages_own_demo_is_no_caller_unless_it_trains_or_is_open(tmp_path):
    demo = (
        "from zoo.parts import Block\nclass Net:\n    def forward(self, x): ...\nif __name__ == '__main__': "
    )
    files = {"zoo/__init__.py": "", "zoo/parts.py": "", "zoo/demo.py": demo + "Net()"}
    files["zoo/train.py"] = demo + "trainer.fit(Net())"
    assert callers_of(tmp_path, "zoo/parts.py", files) == ["zoo/train.py"]
    assert callers_of(tmp_path, "zoo/parts.py", files, ["zoo/demo.py"]) == ["zoo/demo.py", "zoo/train.py"]


def test_an_open_script_is_not_crowded_out_by_open_library_files(tmp_path):
    files = {f"zoo/user{number}.py": "from .parts import Block" for number in range(8)}
    files |= {"zoo/__init__.py": "", "zoo/parts.py": "", "train.py": "from zoo.parts import Block"}
    assert callers_of(tmp_path, "zoo/parts.py", files, files)[0] == "train.py"


def test_an_open_file_of_another_package_is_no_caller_for_sharing_a_folders_name(tmp_path):
    files = {"zoo/__init__.py": "", "zoo/layers/__init__.py": "", "zoo/layers/parts.py": ""}
    files["other.py"] = "from einops.layers.torch import Rearrange"
    assert callers_of(tmp_path, "zoo/layers/parts.py", files, ["other.py"]) == []
