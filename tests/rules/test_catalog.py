import pkgutil

from tensorsight_server import rules
from tensorsight_server.rules.catalog import LAYERS, RULES
from tests.rules.op_list import PAGE, current_page


def test_the_list_in_the_docs_is_current():
    assert PAGE.read_text() == current_page(), "run `python -m tests.rules.op_list`"


def exists(name):
    for owner, package in (("Tensor.", "torch."), ("ndarray.", "numpy.")):
        name = package + name if name.startswith(owner) else name
    if name == "numpy.random.integers":
        name = "numpy.random.Generator.integers"
    try:
        return callable(pkgutil.resolve_name(name))
    except AttributeError:
        return False


def test_every_rule_is_for_something_that_exists():
    only_in_older_releases = {"numpy.row_stack"}
    assert not [name for name in {*RULES, *LAYERS} - only_in_older_releases if not exists(name)]


def test_a_name_is_found_under_the_module_that_defines_it():
    for name in (
        "torch.nn.modules.linear.Linear",
        "torch.nn.parameter.Parameter",
        "torch.functional.einsum",
        "torch.distributions.normal.Normal",
        "einops.einops.rearrange",
    ):
        assert rules.has_function(rules.canonical(name))
