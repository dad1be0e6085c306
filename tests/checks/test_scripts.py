import pytest

from tests.checks.scripts import SCRIPTS, applied, diagnose, failure


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_a_script_is_reported_where_torch_fails_and_its_fix_repairs_it(script):
    failed = failure(script.text)
    errors = [line for line, severity, _ in script.marks if severity == "error"]
    assert (failed and failed[0]) == next(iter(errors), None), f"torch disagrees with the marks: {failed}"
    found = diagnose(script.text)
    places = [(each.location.span.line, each.severity, each.code) for each in found]
    assert places == script.marks, [each.message for each in found]
    if len(found) == 1 and found[0].fixes:
        repaired = applied(script.text, found[0].fixes[0])
        assert (failure(repaired), diagnose(repaired)) == (None, []), found[0].fixes[0].title
