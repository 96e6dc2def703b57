"""Test reports: results written in each runner's format are read back, and nothing crashes the readers."""

import json
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairtrial.languages.reports.reading import read_assertions
from tests.support.strategies import joined, noise

IDENTIFIERS = joined(st.sampled_from([*"abZ_09", "ok", "FAIL", "PASSED"]), 4).map("test_{}".format)
TITLES = joined(st.sampled_from([*"ab1é.,:/'\"<>&()[]|-", " a", " ok", " - b"]), 6).map("it{}".format)
PARAMETRISED = st.builds("{}[{}]".format, IDENTIFIERS, joined(st.sampled_from([*"a1-./", " ", "::", "[0]", " - "]), 4))
ANY_NAMES = st.text(st.characters(exclude_categories=["Cs", "Cc", "Cn"]), max_size=8).map("it{}.".format)

# Each writer takes a map from names to statuses. It returns the report, and the prefix that the names should get.


def pytest_verbose(results):
    lines = [f"t.py::{name} {status.upper()} [ 50%]" for name, status in results.items()]
    return "\n".join(["=== test session starts ===", *lines]), "t.py::"


def pytest_summary(results):
    forms = {
        "passed": "PASSED t.py::{}",
        "failed": "FAILED t.py::{} - assert [1] == [2]",
        "skipped": "SKIPPED t.py::{}",
    }
    return "\n".join(["=== short test summary info ===", *lines_in(forms, results)]), "t.py::"


def unittest_verbose(results):
    verdicts = {"passed": "ok", "failed": "FAIL", "skipped": "skipped 'why'"}
    return "\n".join(f"{name} (m.C.{name}) ... {verdicts[status]}" for name, status in results.items()), "m.C."


def tap(results):
    forms = {"passed": "ok {1} - {0}", "failed": "not ok {1} - {0}", "skipped": "ok {1} - {0} # SKIP why"}
    return "\n".join(["TAP version 13", *lines_in(forms, results), f"1..{len(results)}"]), ""


def node_spec(results):
    forms = {"passed": "  ✔ {} (1.5ms)", "failed": "  ✖ {} (1.5ms)", "skipped": "  ﹣ {} (1.5ms) # SKIP"}
    summary = f"\N{INFORMATION SOURCE} tests {len(results)}"
    return "\n".join(["▶ suite", *lines_in(forms, results), "▶ suite (9ms)", summary]), "suite > "


def jest_verbose(results):
    forms = {"passed": "    ✓ {} (3 ms)", "failed": "    ✕ {}", "skipped": "    ○ skipped {}"}
    return "\n".join(["FAIL a.test.js", "  suite", *lines_in(forms, results)]), "a.test.js > suite > "


def mocha_spec(results):
    forms = {"passed": "    ✔ {}", "failed": "    {1}) {0}", "skipped": "    - {}"}
    summary = f"  {list(results.values()).count('passed')} passing (5ms)"
    return "\n".join(["", "  suite", *lines_in(forms, results), "", summary]), "suite > "


def phpunit_testdox(results):
    forms = {"passed": " ✔ {}", "failed": " ✘ {}", "skipped": " ↩ {}"}
    return "\n".join(["PHPUnit 9.6.7", "", "Suite", *lines_in(forms, results)]), "Suite > "


def phpunit_teamcity(results):
    events = {"passed": [], "failed": ["Failed"], "skipped": ["Ignored"]}
    lines = ["PHPUnit 9.6.7"]
    for name, status in results.items():
        escaped = name.translate({ord(character): f"|{character}" for character in "|'[]"})
        lines += [f"##teamcity[test{event} name='{escaped}']" for event in ["Started", *events[status], "Finished"]]
    return "\n".join(lines), ""


def go_verbose(results):
    lines = [f"=== RUN   {name}\n--- {status[:4].upper()}: {name} (0.00s)" for name, status in results.items()]
    return "\n".join([*lines, "FAIL\tpkg\t0.1s"]), "pkg."


def go_json(results):
    text, prefix = go_verbose(results)
    events = [{"Action": "output", "Package": "pkg", "Output": f"{line}\n"} for line in text.split("\n")]
    return "\n".join(map(json.dumps, events)), prefix


def junit(results):
    suite = ElementTree.Element("testsuite")
    for name, status in results.items():
        case = ElementTree.SubElement(suite, "testcase", classname="m.C", name=name)
        if status != "passed":
            ElementTree.SubElement(case, {"failed": "failure", "skipped": "skipped"}[status])
    return ElementTree.tostring(suite, encoding="unicode"), "m.C."


def ctrf(results):
    return json.dumps({"results": {"tests": [{"name": name, "status": results[name]} for name in results]}}), ""


def jest_json(results):
    tests = [{"ancestorTitles": ["suite"], "title": name, "status": status} for name, status in results.items()]
    return json.dumps({"testResults": [{"name": "a.js", "assertionResults": tests}]}), "a.js > suite > "


def mocha_json(results):
    groups = {"passed": "passes", "failed": "failures", "skipped": "pending"}
    document = {group: [] for group in groups.values()}
    for name, status in results.items():
        document[groups[status]].append({"fullTitle": name})
    return json.dumps(document), ""


def lines_in(forms, results):
    """Return a line for each result, from the form for its status, which is given the name and the test's number."""
    return [forms[status].format(name, number) for number, (name, status) in enumerate(results.items(), start=1)]


FORMATS = {
    pytest_verbose: IDENTIFIERS | PARAMETRISED,
    pytest_summary: IDENTIFIERS | PARAMETRISED,
    unittest_verbose: IDENTIFIERS,
    tap: TITLES,
    node_spec: TITLES,
    jest_verbose: TITLES,
    mocha_spec: TITLES,
    phpunit_testdox: TITLES,
    phpunit_teamcity: TITLES,
    go_verbose: IDENTIFIERS,
    go_json: IDENTIFIERS,
    junit: ANY_NAMES,
    ctrf: ANY_NAMES,
    jest_json: ANY_NAMES,
    mocha_json: ANY_NAMES,
}
STATUSES = st.sampled_from(["passed", "failed", "skipped"])


def results_for(write):
    return st.dictionaries(FORMATS[write], STATUSES, min_size=1, max_size=4)


def read(*reports):
    return {assertion.name: assertion.status for assertion in read_assertions(report.encode() for report in reports)}


@pytest.mark.parametrize("write", FORMATS)
@given(data=st.data(), start=st.sampled_from(["", "\ufeff"]), line_end=st.sampled_from(["\n", "\r\n", "\x1b[0m\n"]))
def test_every_format_gives_its_results_back(write, data, start, line_end):
    results = data.draw(results_for(write))
    report, prefix = write(results)
    assert read(start + report.replace("\n", line_end)) == {prefix + name: status for name, status in results.items()}


@given(st.sampled_from(list(FORMATS)), st.data())
def test_a_second_report_cannot_turn_a_failure_into_a_pass(write, data):
    name = data.draw(FORMATS[write])
    failed, prefix = write({name: "failed"})
    passed, _ = write({name: "passed"})
    assert read(failed, passed) == read(passed, failed) == {prefix + name: "failed"}


SAMPLES = [write({"test_a": "passed", "test_b": "failed", "test_c": "skipped"})[0] for write in FORMATS]
DAMAGE = noise(*"{}[]()<>\"':# \t", "null", "1", "ok ", "::", " ... ", "²")
JSON_VALUES = st.recursive(
    st.sampled_from([None, True, 1, "", "passed", "\ud800"]),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(st.sampled_from(["name", "tests"]), values),
    max_leaves=3,
)


def assert_is_storable(content):
    for assertion in read_assertions([content]):
        assert json.loads(assertion.model_dump_json())["name"] == assertion.name


@given(st.sampled_from(SAMPLES), st.integers(0, 400), st.integers(0, 20), DAMAGE, st.binary(max_size=2))
def test_a_damaged_report_is_read_without_an_error(report, start, length, inserted, raw):
    content = report.encode()
    start %= len(content)
    assert_is_storable(content[:start] + inserted.encode() + raw + content[start + length :])


@given(
    st.dictionaries(st.sampled_from(["name", "status", "suite", "title", "ancestorTitles", "fullTitle"]), JSON_VALUES)
)
def test_a_json_report_with_values_of_any_type_is_read_without_an_error(fields):
    test = {"name": "a", "status": "passed", "title": "a", "ancestorTitles": [], "fullTitle": "a"} | fields
    for document in (
        {"results": {"tests": [test]}},
        {"testResults": [{"name": test["name"], "assertionResults": [test]}]},
        {"passes": [test], "pending": [], "failures": []},
    ):
        assert_is_storable(json.dumps(document).encode())
