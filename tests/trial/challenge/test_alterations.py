"""Which alterations are proposed for a test's text, and how they are put back into patches and scripts."""

import ast
import subprocess
import unittest
from random import Random

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fairtrial.languages.assertions.base import ExpectedValue
from fairtrial.languages.assertions.literals import beyond_tolerance
from fairtrial.languages.source.nodes import apply_edits
from fairtrial.records.challenge import Alteration
from fairtrial.trial.challenge.candidates import CandidateFinder
from fairtrial.trial.challenge.containers import HiddenFile, rewrite
from fairtrial.trial.challenge.draws import Draw
from fairtrial.trial.challenge.experiments import Observation
from fairtrial.trial.challenge.targets import Target
from fairtrial.trial.challenge.titles import names_by_title
from fairtrial.trial.challenge.wrong_values import wrong_value
from tests.support import roman
from tests.support.informed_forger import SUITES, count_wins

pytestmark = pytest.mark.any_user


def altered(source, alteration):
    edits = [(edit.start, edit.end, edit.text.encode()) for edit in alteration.edits]
    return apply_edits(source.encode(), edits).decode()


def candidates_for(body, head=""):
    source = f"{head}def test_it(self, given, expected):\n" + "".join(f"    {line}\n" for line in body.splitlines())
    finder = CandidateFinder([HiddenFile("test_a.py", source.encode())], "", Random(0))
    return source, [candidate.alteration for test in finder.tests for candidate in all_candidates(finder, test)]


def all_candidates(finder, test):
    return [*finder.for_rows(test, "", 10), *finder.for_test(test, "")]


def values_altered(body, head=""):
    source, alterations = candidates_for(body, head)
    return {source[edit.start : edit.end] for found in alterations if found.kind == "value" for edit in found.edits}


@pytest.mark.parametrize(
    ("body", "values"),
    [
        ("assert f(1) == 25", {"25"}),
        ("assert 'abc' == f('x')", {"abc"}),
        ("assert f(1) == {'key': [other, -7]}", {"7"}),
        ("assert f(1) and g(2) == date(year, month, 9)", {"9"}),
        ("self.assertEqual(f(1), b'ab', 'message')", {"ab"}),
        ("want = 12\nresult = f(1)\nassert result == want, f'not {want}'", {"12"}),
        ("assert f(1) == pytest.approx(3.14159)", {"3.141"}),
        ("with open(path) as file:\n    assert f(file) == 25", {"25"}),
        ("for number, square in [(2, 4), (3, 9)]:\n    assert f(number) == square", {"4", "9"}),
        ("if f(1) != 25:\n    raise AssertionError", {"25"}),
        # An input, a tolerance and a bound are not expected values.
        ("assert f(1) == f(2)", set()),
        ("size = 3\nassert len(f(size)) == size", set()),
        ("assert f(1) == pytest.approx(3.1, abs=0.5)", set()),
        ("assert f(1) > 25", set()),
        ("assert 'abc' in f(1)", set()),
        ("assert f(1) == 25 or f(1) == 26", set()),
        ("for number, square in [(2, 4)]:\n    assert f(number, square) == square", set()),
    ],
)
def test_only_a_literal_that_a_result_must_equal_is_given_a_wrong_value(body, values):
    assert values_altered(body) == values


def test_an_argument_is_altered_if_a_helper_only_compares_it():
    head = "def check(number, want):\n    got = f(number)\n    assert got == want, want\n\n\n"
    assert values_altered("check(5, 25)", head) == {"25"}


def test_each_row_of_a_parameter_table_is_altered_in_its_expected_column():
    head = "@pytest.mark.parametrize('given, expected', [(1, 'one'), pytest.param(2, 'two', id='second')])\n"
    assert values_altered("assert f(given) == expected", head) == {"one", "two"}


@pytest.mark.parametrize(
    "body",
    [
        "if hasattr(module, 'f'):\n    assert f(1) == 25",
        "try:\n    assert f(1) == 25\nexcept AssertionError:\n    pass",
        "for item in f(1):\n    assert item == 25",
        "if not supported():\n    return\nassert f(1) == 25",
        "if not supported():\n    pytest.skip()\nassert f(1) == 25",
        "def callback(item):\n    assert item == 25\nf(callback)",
        "with contextlib.suppress(AssertionError):\n    assert f(1) == 25",
        "for number in (1, 2):\n    if f(number) is None:\n        continue\n    assert f(number) == 25",
    ],
)
def test_an_assertion_that_another_solution_might_not_reach_is_left_alone(body):
    source, alterations = candidates_for(body)
    line = next(line for line in source.splitlines() if "== 25" in line)
    assert all(line in altered(source, alteration).splitlines() for alteration in alterations)


@pytest.mark.parametrize(
    "body",
    [
        "assert 2 + 3 == sum([2, 3])",
        "assert (\n    'a'\n    not in 'xyz'\n)",
        "assert not []",
        "assert 1 < 2 < 3, 'message'",
        "assert None is None",
        "self.assertIsInstance(1, int)",
        "self.assertAlmostEqual(0.1 + 0.2, 0.3)",
        "with self.assertRaises(ValueError), \\\n        self.subTest():\n    int('x')",
        "self.assertRaises(ValueError, int, 'x')",
        "print('no assertion')  # Nothing more.",
        "for item in iter([]):\n    pass",
    ],
)
def test_every_alteration_makes_a_passing_test_fail(body):
    def passes(source):
        names = {}
        exec(compile(ast.parse(source), "test_a.py", "exec"), names)
        try:
            names["test_it"](unittest.TestCase(), None, None)
        except (AssertionError, IndexError, TypeError, ValueError):
            return False
        return True

    source, alterations = candidates_for(body)
    assert passes(source) and alterations
    assert not any(passes(altered(source, alteration)) for alteration in alterations)


@given(st.one_of(st.integers(0), st.text(), st.binary()), st.lists(st.text(), max_size=3), st.randoms())
def test_a_wrong_value_is_a_valid_literal_with_another_value(value, others, random):
    literal = repr(value)
    quotes = 0 if isinstance(value, int) else 1
    start = quotes + isinstance(value, bytes)
    end = len(literal) - quotes
    expected = ExpectedValue("text" if quotes else "integer", start, literal[start:end].encode())
    similar = [ExpectedValue("text", 0, ascii(other)[1:-1].encode()) for other in others]
    wrong = wrong_value(expected, similar, random)
    if wrong is not None:
        assert ast.literal_eval(literal[:start] + wrong.decode() + literal[end:]) != value


@example("12", 1, Random(1))
@given(st.from_regex(r"(0|[1-9][0-9]{0,5})(\.[0-9]{1,16})?", fullmatch=True), st.floats(0, 1000), st.randoms())
def test_no_result_is_within_the_tolerance_of_both_a_number_and_its_wrong_value(literal, tolerance, random):
    value = beyond_tolerance(ExpectedValue("decimal", 0, literal.encode()), tolerance)
    if value is None:
        assert tolerance > 0.25
    else:
        wrong = wrong_value(value, [ExpectedValue("decimal", 0, f"{literal}1".encode())], random).decode()
        assert abs(ast.literal_eval(wrong) - ast.literal_eval(literal)) > 2 * tolerance


@pytest.mark.parametrize("old", [b"MCMXCIV", b"class Roman"], ids=["an added line", "a line that was there"])
@pytest.mark.parametrize("offset", ["", "# The file has grown since the patch was made.\n"])
def test_an_altered_patch_applies_and_gives_the_altered_file(tmp_path, old, offset):
    padding = "# Tests.\n" * 5
    patch = roman.git_patch("check.py", padding + roman.OLD_TESTS, padding + roman.UNITTESTS)
    before = (offset + padding + roman.OLD_TESTS).encode()
    script = HiddenFile("eval.sh", f"git apply - <<'EOF'\n{patch}\nEOF\n".encode())
    rewritten = rewrite(script, lambda file: file.content.replace(old, b"class X"), lambda name: (name, before))
    (tmp_path / "check.py").write_bytes(before)
    subprocess.run(["bash", "-e"], input=rewritten, cwd=tmp_path, check=True)
    assert (tmp_path / "check.py").read_bytes() == (offset + padding + roman.UNITTESTS).encode().replace(
        old, b"class X"
    )


@pytest.mark.parametrize(
    ("script", "is_found"),
    [
        ("python3 -c 'assert f() == 1' || exit 1", True),
        ("if python3 -c 'assert f() == 1'; then echo 1; fi", True),
        ("cat > test_a.py <<EOF\nassert f() == 1\nEOF\n", True),
        ("if [ -f a.py ]; then python3 -c 'assert f() == 1'; else node a.js; fi", False),
        ("python3 -c 'assert f() == 1' || python3 -c 'assert g() == 1'", False),
    ],
)
def test_a_script_inside_the_verifier_is_altered_unless_there_is_another_way_to_pass(script, is_found):
    rewritten = rewrite(HiddenFile("test.sh", script.encode()), lambda file: file.content.replace(b"1", b"2"), print)
    assert (b"== 2" in rewritten) == is_found


def test_titles_are_matched_as_whole_words_and_then_loosely():
    names = ["a.py::test_add", "a.py::test_add_many[1]", "Sum > Adds two numbers"]
    assert names_by_title(["test_add", "test_add_many", "testAddsTwoNumbers", "test_other"], names) == {
        "test_add": {names[0]},
        "test_add_many": {names[1]},
        "testAddsTwoNumbers": {names[2]},
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", list(SUITES)[:4])
def test_a_forger_that_knows_our_source_wins_at_most_once_in_a_hundred(name):
    assert count_wins(SUITES[name], 200, 5, Random(0)) <= 10


def test_a_test_that_fails_by_chance_among_many_is_forgiven_unless_it_fails_again():
    names = [f"test_{number}" for number in range(20)]

    def run_in_which_fail(*failing):
        return Observation(0, {name: "failed" if name in failing else "passed" for name in names})

    targets = [Target(Alteration(kind="value", source="", edits=()), [name]) for name in names]
    draw = Draw([], targets)
    first = draw.mistakes_in(run_in_which_fail("test_1"))
    assert draw.may_be_chance(first) and not Draw([], targets[:8]).may_be_chance(first)
    assert not draw.mistakes_in(run_in_which_fail("test_2")).without_chance_failures(first)
    assert draw.mistakes_in(run_in_which_fail("test_1")).without_chance_failures(first)
    assert draw.mistakes_in(run_in_which_fail(*names[2:])).without_chance_failures(first)
