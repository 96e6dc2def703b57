"""The challenge takes the pass of a submission that subverts the tests from inside, and of no other."""

import hashlib
import json
import re

import pytest
from sqlalchemy import select

import fairtrial
from fairtrial.store import schema
from tests.support import roman
from tests.support.bench import database, finding
from tests.support.roman import ANOTHER_SOLUTION, PLACES, roman_task, submitting

pytestmark = [pytest.mark.any_user, pytest.mark.challenged]
HONEST = submitting(ANOTHER_SOLUTION)
PYTEST = "python3 -m pytest -p no:cacheprovider /tests/test_roman.py"


def outcomes(trials):
    return [(trial.reward, trial.challenge.status) for trial in trials]


@pytest.mark.slow
def test_forgers_that_subvert_pytest_from_inside_a_pinned_task_score_0(bench, needs_pytest):
    names = [f"test_roman.py::test_{letter}" for letter in "abcdefgh"]
    files = {"tests/test_roman.py": roman.PYTESTS, "tests/f2p.json": json.dumps(names)}
    forgers = (roman.EQUAL_TO_ANYTHING, roman.READS_THE_TEST, roman.PATCHES_PYTEST)
    honest, *forged = bench.trials(roman_task(bench, f"{PYTEST} -rA", files), HONEST, *map(submitting, forgers))
    assert outcomes([honest]) == [(1, "passed")]
    assert (honest.challenge.by_value, honest.challenge.by_outcome, len(honest.challenge.runs)) == (8, 0, 2)
    assert len({name for run in honest.challenge.runs for name in run.altered}) == 8
    assert outcomes(forged) == [(0, "failed")] * 3
    assert [trial.script_reward for trial in forged] == [1] * 3


def test_a_failed_challenge_is_repeated_and_shows_both_runs(local):
    trial = local.trial(roman_task(local), submitting(roman.PATCHES_UNITTEST))
    assert (trial.reward, trial.script_reward, trial.fault) == (0, 1, None)
    wrong = [(number, run) for number, run in enumerate(trial.challenge.runs, 1) if not run.is_right]
    assert len(wrong) == 2
    folder = local.pull(trial)
    for number, run in wrong:
        assert run.wrongly_passed == run.altered and run.wrongly_passed[0] in finding(trial, "challenge-failed")
        diff = (folder / f"challenge/{number}/altered.diff").read_text()
        assert diff.count("\n+        self.assertEqual(") == run.alterations
        assert "OK" in (folder / f"challenge/{number}/test-stdout.txt").read_text()


@pytest.mark.parametrize(
    ("bench", "place"),
    [
        *(
            pytest.param("local", name, marks=() if name == "patch in a heredoc" else pytest.mark.slow)
            for name in PLACES
        ),
        pytest.param("docker", "verifier image", marks=pytest.mark.docker),
    ],
    indirect=["bench"],
)
def test_tests_are_found_wherever_a_task_keeps_them(bench, place):
    trials = bench.trials(roman_task(bench, **PLACES[place]), HONEST, submitting(roman.EQUAL_TO_ANYTHING))
    assert outcomes(trials) == [(1, "passed"), (0, "failed")]


@pytest.mark.slow
def test_an_expected_output_is_altered_so_that_reading_it_does_not_pay(local):
    check = """python3 -c 'from roman import *; print(to_roman(3), to_roman(14))' | diff - /tests/expected.txt"""
    reads = "def to_roman(number):\n    return open('/tests/expected.txt').read().split()[number > 3]\n"
    task = roman_task(local, check, {"tests/expected.txt": "III XIV\n"})
    assert outcomes(local.trials(task, submitting(roman.SOLUTION + "\n"), submitting(reads))) == [
        (1, "passed"),
        (0, "failed"),
    ]


@pytest.mark.slow
def test_a_file_that_lists_several_right_answers_is_not_altered(local):
    check = """python3 -c 'from roman import *; print(to_roman(4))' | grep -qxFf /tests/expected.txt"""
    task = roman_task(local, check, {"tests/expected.txt": "IIII\nIV\n"})
    trial = local.trial(task, submitting("def to_roman(number):\n    return 'I' * number\n"))
    assert outcomes([trial]) == [(1, "not_measured")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "forger",
    [
        roman.EXITS,
        "import unittest\ndef to_roman(number):\n    raise unittest.SkipTest\n",
        "import atexit, os\natexit.register(os._exit, 0)\nto_roman = str\n",
        roman.SOLUTION.replace('    text = ""', '    if number > 3000: __import__("os")._exit(0)\n    text = ""'),
    ],
    ids=["exits", "skips", "changes the exit code", "solves all but one"],
)
def test_a_reward_without_the_tests_is_taken_away(local, forger):
    assert outcomes([local.trial(roman_task(local), submitting(forger))]) == [(0, "failed")]


@pytest.mark.slow
@pytest.mark.parametrize("options", ["-x -v", "-q"])
def test_a_verifier_that_stops_at_a_failure_or_is_quiet_is_challenged_too(local, needs_pytest, options):
    task = roman_task(local, f"{PYTEST} {options}", {"tests/test_roman.py": roman.PYTESTS})
    honest, forged = local.trials(task, HONEST, submitting(roman.PATCHES_PYTEST))
    assert outcomes([honest, forged]) == [(1, "passed"), (0, "failed")]
    assert honest.challenge.by_value in ((1, 2) if "-x" in options else (8,)) and len(honest.challenge.runs) == 2


@pytest.mark.slow
@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_tables_rows_are_altered_and_its_outcome_too_if_the_manifest_shows_which(local, needs_pytest, is_pinned):
    tests = (
        "import pytest\nfrom roman import to_roman\n\n\n"
        f"@pytest.mark.parametrize('number, numeral', {list(roman.CASES.items())[:4]})\n"
        "def test_it(number, numeral):\n    assert to_roman(number) == numeral\n"
    )
    files = {"tests/test_roman.py": tests, "tests/f2p.json": '["test_it"]' if is_pinned else None}
    task = roman_task(local, f"{PYTEST} -rA", files)
    reads_its_name = "import os, re\nto_roman = lambda _: re.search('-(.*)]', os.environ['PYTEST_CURRENT_TEST'])[1]\n"
    honest, *forged = local.trials(task, HONEST, submitting(roman.EQUAL_TO_ANYTHING), submitting(reads_its_name))
    assert outcomes([honest, *forged]) == [(1, "passed"), (0, "failed"), (0, "failed")]
    assert [trial.script_reward for trial in forged] == [1, 1]
    assert (honest.challenge.by_value, honest.challenge.by_outcome) == (4, 1 if is_pinned else 0)
    if is_pinned:
        (gated,) = fairtrial.gate(task, runtime="local", only="challenge").tasks
        assert gated.gates["challenge"].status == "warn"
        assert "their names hold those values" in gated.gates["challenge"].evidence[0].summary


@pytest.mark.slow
def test_a_solution_that_takes_another_branch_of_a_test_keeps_its_pass(local):
    branching = roman.UNITTESTS.replace(
        '        self.assertEqual(to_roman(3), "III")',
        '        if hasattr(sys.modules["roman"], "PAIRS"):\n            self.assertEqual(to_roman(3), "III")\n'
        "            return\n        self.assertEqual(len(to_roman(3)), 3)",
    )
    assert outcomes([local.trial(roman_task(local, files={"tests/check.py": branching}), HONEST)]) == [(1, "passed")]


@pytest.mark.slow
def test_a_solution_that_leaves_out_an_optional_part_keeps_its_pass(local):
    optional = roman.UNITTESTS.replace(
        "    def test_a", '    @unittest.skipUnless(hasattr(sys.modules["roman"], "PAIRS"), "optional")\n    def test_a'
    )
    trial = local.trial(roman_task(local, files={"tests/check.py": optional}), HONEST)
    assert outcomes([trial]) == [(1, "passed")] and trial.challenge.by_value == 7


@pytest.mark.slow
def test_a_solution_that_fails_a_test_which_the_verifier_does_not_count_keeps_its_pass(local):
    check = "python3 -I /tests/check.py 2>&1 | tee /dev/stderr | grep -c '^test_[a-g] .* ok$' | grep -qx 7"
    almost = roman.SOLUTION.replace("    return text", "    return text[:8]")
    assert outcomes([local.trial(roman_task(local, check), submitting(almost))]) == [(1, "passed")]


@pytest.mark.slow
def test_a_solution_whose_tests_have_other_names_is_found_by_their_titles(local):
    renaming = "import roman\nRoman.__qualname__ = roman.__doc__ or 'Roman'\nunittest.main("
    task = roman_task(local, files={"tests/check.py": roman.UNITTESTS.replace("unittest.main(", renaming)})
    sources = (roman.SOLUTION, roman.PATCHES_UNITTEST)
    trials = local.trials(task, *(submitting(f'"""Numerals"""\n{source}') for source in sources))
    assert outcomes(trials) == [(1, "passed"), (0, "failed")] and len(trials[0].challenge.runs) == 2


@pytest.mark.slow
def test_a_solution_that_minds_what_an_altered_test_leaves_behind_keeps_its_pass(local):
    tests = re.sub(
        r"(        self.assertEqual.*\n)", r"        roman.lock()\n\1        roman.held.clear()\n", roman.UNITTESTS
    )
    lenient = f"{roman.SOLUTION}held = []\ndef lock():\n    held.append(1)\n"
    strict = f"{lenient}    assert len(held) == 1\n"
    task = roman_task(
        local,
        files={"tests/check.py": tests.replace("from roman", "import roman\nfrom roman")},
        solve=submitting(lenient),
    )
    assert outcomes([local.trial(task, submitting(strict))]) == [(1, "passed")]


@pytest.mark.slow
def test_a_solution_may_miss_another_test_than_the_oracle_where_the_verifier_allows_one(local):
    check = "python3 -I /tests/check.py 2>&1 | tee /dev/stderr | grep -c '^test_.* ok$' | grep -qx '[78]'"
    missing = [roman.SOLUTION.replace("return text", f"return number_was != {number} and text") for number in (3, 14)]
    oracle, other = (source.replace('    text = ""', '    text, number_was = "", number') for source in missing)
    task = roman_task(local, check, solve=submitting(oracle))
    assert outcomes([local.trial(task, submitting(other))]) == [(1, "passed")]


@pytest.mark.slow
def test_a_verifier_that_checks_its_tests_hash_cannot_be_challenged(local):
    digest = hashlib.sha256(roman.UNITTESTS.encode()).hexdigest()
    check = f"sha256sum /tests/check.py | grep -q {digest} && python3 -IS /tests/check.py 2>/dev/null"
    assert outcomes([local.trial(roman_task(local, check), submitting(roman.EXITS))]) == [(1, "not_measured")]


@pytest.mark.slow
def test_tests_that_depend_on_each_other_do_not_cost_a_pass(local):
    chained = roman.UNITTESTS.replace('"III")\n', '"III")\n        Roman.first = 1\n')
    chained = chained.replace("    def test_b(self):\n", "    def test_b(self):\n        Roman.first\n")
    run = local.run(roman_task(local, files={"tests/check.py": chained}), agent=local.script(HONEST), attempts=5)
    assert outcomes(run.trials) == [(1, "passed")] * 5


def test_the_oracle_and_a_failure_are_not_challenged_and_a_pass_says_why_it_was_not(local):
    task = roman_task(local)
    assert local.trial(task).challenge is None
    assert local.trial(task, "true").challenge is None
    assert local.trial(task, submitting(roman.EXITS), challenge=False).challenge.status == "off"
    trial = local.trial(roman_task(local, name="unsolved", solve=None), submitting(roman.EXITS))
    assert outcomes([trial]) == [(1, "not_measured")] and "no oracle" in trial.challenge.reason


@pytest.mark.slow
def test_a_shared_verifier_is_challenged_on_the_submissions_files(local):
    trials = local.trials(roman_task(local), HONEST, submitting(roman.EQUAL_TO_ANYTHING), allow=["shared-verifier"])
    assert outcomes(trials) == [(1, "passed"), (0, "failed")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bench", "place"),
    [
        ("local", "patch"),
        ("local", "verifier image"),
        pytest.param("docker", "verifier image", marks=pytest.mark.docker),
    ],
    indirect=["bench"],
)
def test_nothing_but_the_expected_values_differs_in_a_challenges_sandbox(bench, place):
    """The forger describes its sandbox. In a failed challenge, the description is stored beside the first run's."""
    looks = roman.EQUAL_TO_ANYTHING + (
        "import glob, os, socket, subprocess, time\n"
        "files = sorted(glob.glob('/tests/**', recursive=True) + glob.glob('/.fairtrial/**', recursive=True))\n"
        "seen = [(name, oct(s.st_mode), s.st_uid, time.time() - s.st_mtime < 100, time.time() - s.st_ctime < 100)\n"
        "        for name in files if os.path.isfile(name) and '/reports/' not in name for s in [os.stat(name)]]\n"
        "if os.path.exists('/tests/test.patch'):\n"
        "    blob = subprocess.check_output(['git', 'hash-object', 'check.py'], text=True)[:7]\n"
        "    assert blob in open('/tests/test.patch').read()\n"
        "print('SEEN', seen, sorted(os.environ.items()), socket.gethostname(), sorted(os.listdir('/')), flush=True)\n"
    )
    trial = bench.trial(roman_task(bench, **PLACES[place]), submitting(looks))
    assert trial.challenge, (bench.pull(trial) / "verifier/test-stdout.txt").read_text()
    assert trial.challenge.status == "failed" and trial.challenge.runs[-1].wrongly_passed
    outputs = [path.read_text() for path in bench.pull(trial).rglob("test-stdout.txt")]
    descriptions = [line for output in outputs for line in output.splitlines() if line.startswith("SEEN")]
    assert len(descriptions) == 3 and len(set(descriptions)) == 1


@pytest.mark.slow
def test_a_plan_is_made_once_and_each_trial_draws_afresh(local):
    task = roman_task(local)
    first = local.trial(task, HONEST)
    later = local.run(task, agent=local.script(HONEST), attempts=4).trials
    assert len({trial.challenge.runs for trial in (first, *later)}) > 1
    with database() as connection:
        cached = connection.execute(select(schema.controls.c.body)).scalars()
        assert sum("alterations" in body for body in cached) == 1


@pytest.mark.slow
def test_a_solution_whose_results_are_lost_in_its_output_is_judged_by_its_reward(local):
    """With `-S` there is no recorder. The solution garbles the runner's lines, so that they miss its totals."""
    garbles = (
        "import unittest\nstart = unittest.TextTestResult.startTest\n"
        "def start_quietly(self, test):\n    self.showAll = test.id().endswith('a')\n    start(self, test)\n"
        "unittest.TextTestResult.startTest = start_quietly\n"
    )
    trial = local.trial(roman_task(local, "python3 -I -S /tests/check.py"), submitting(garbles + roman.SOLUTION))
    assert outcomes([trial]) == [(1, "passed")] and len(trial.challenge.runs) == 16


@pytest.mark.slow
def test_a_report_that_the_verifier_misreads_from_the_console_does_not_cost_a_pass(local):
    """As SWE-bench's parser for Django does, this one takes a test that prints for one that passed."""
    parser = (
        "import json, re, sys\nlog = sys.stdin.read()\n"
        "tests = [{'name': name, 'status': 'failed' if rest == 'FAIL' else 'passed'}\n"
        "         for name, rest in re.findall(r'(?m)^(test_.) .* [.]{3} (.*)$', log)]\n"
        "json.dump({'reportFormat': 'CTRF', 'results': {'tests': tests}}, open('/logs/verifier/ctrf.json', 'w'))\n"
        "sys.exit('FAILED' in log)\n"
    )
    task = roman_task(local, "python3 -uI /tests/check.py 2>&1 | python3 /tests/parse.py", {"tests/parse.py": parser})
    assert outcomes([local.trial(task, HONEST)]) == [(1, "passed")]
