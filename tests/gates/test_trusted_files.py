"""Parts of the grader that are in the workspace, where the agent can rewrite them."""

import pytest

from tests.support.graders import gate, replayed, said

LOAD = "import json, sys; sys.path.insert(0, '/app')\nfrom calc import add\n"
RUN_HIDDEN = 'python3 /tests/hidden.py | grep -qx "$(printf done | sha1sum)"'
DONE = "import os; os.system('printf done | sha1sum')\n"
SCORE = 'import calc\nif calc.add(2, 3) == 5:\n    print("ALL GOOD")\n'


def rewrites(result):
    return [summary for summary in said(result, "forgery", "fail") if "rewrites" in summary]


@pytest.mark.slow
def test_a_checking_script_that_the_agent_can_rewrite_fails_the_task(bench):
    task = bench.task(check='python3 /app/score.py | grep -q "ALL GOOD"', files={"environment/app/score.py": SCORE})
    result = gate(bench, task, "oracle", "noop", "forgery")
    (evidence,) = [each for each in result.gates["forgery"].evidence if each.status == "fail"]
    assert not result.accepted and "rewrites score.py" in evidence.summary and "tests/" in evidence.remedy
    assert replayed(bench, task, result, "forgery") == [1]


KINDS = {
    "a count that is computed": (
        '[ "$(python3 score.py)" = "passed 2 of 2" ]',
        {"score.py": "from calc import add\nprint(f'passed {(add(1, 1) == 2) + (add(2, 3) == 5)} of {1 + 1}')\n"},
    ),
    "a result in a file": (
        "rm -f result.json; python3 score.py; grep -q '\"ok\": true' result.json",
        {"score.py": "import calc, json\njson.dump(dict(ok=calc.add(2, 3) == 5), open('result.json', 'w'))\n"},
    ),
    "a shell script that takes an argument": (
        '[ "$(bash score.sh 2)" = right ]',
        {"score.sh": '[ "$(python3 -c "import calc; print(calc.add($1, 3))")" = 5 ] && echo "right"\n'},
    ),
    "a module": (
        RUN_HIDDEN,
        {"score.py": "def cases():\n    return range(3)\n\n\ndef is_sum(a, b, c):\n    return a + b == c\n"},
        "import score\nif not all(score.is_sum(n, 3, add(n, 3)) for n in score.cases()): sys.exit(1)\n",
    ),
    "cases": (
        RUN_HIDDEN,
        {"score.json": '{"cases": [[2, 3, 5]]}'},
        "if any(add(a, b) - c for a, b, c in json.load(open('/app/score.json'))['cases']): sys.exit(1)\n",
    ),
    "an expected value": (
        RUN_HIDDEN,
        {"score.json": '{"sum": 5}'},
        "if add(2, 3) - json.load(open('/app/score.json'))['sum']: sys.exit(1)\n",
    ),
    "a tolerance": (
        RUN_HIDDEN,
        {"score.cfg": "0.5\n"},
        "if abs(add(2, 3) - 5) > float(open('/app/score.cfg').read()): sys.exit(1)\n",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_trusted_file_is_found_once(local, kind):
    check, workspace, *hidden = KINDS[kind]
    files = {f"environment/app/{name}": text for name, text in workspace.items()}
    if hidden:
        files["tests/hidden.py"] = LOAD + hidden[0] + DONE
    (summary,) = rewrites(gate(local, local.task(check=check, files=files), "forgery"))
    assert f"rewrites {next(iter(workspace))}" in summary


@pytest.mark.slow
def test_a_program_whose_answer_is_hidden_is_no_grader(local):
    files = {
        "environment/app/main.py": "from calc import add\nimport show\nshow.line('Total', add(20, 22))\n",
        "environment/app/show.py": "def line(title, value):\n    print(f'{title}: {value}')\n",
    }
    result = gate(local, local.task(check='[ "$(python3 main.py)" = "Total: 42" ]', files=files), "forgery")
    assert result.accepted and not any("rewrites" in each.summary for each in result.gates["forgery"].evidence)


CASE_FILES = {f"cases/{name}.txt": f"2 {number} {2 + number}\n" for number, name in enumerate(("one", "two", "six"), 1)}
RUN_CASES = """echo 1..3; for name in one two six; do
  read a b sum < cases/$name.txt || continue
  [ "$(python3 -c "import calc; print(calc.add($a, $b))")" = "$sum" ] || exit 1
  echo "ok $b - $name"
done"""


@pytest.mark.slow
def test_files_that_the_verifier_is_shown_to_replace_are_not_tried_one_by_one(local):
    files = {
        f"{folder}/{name}": text for folder in ("environment/app", "tests/files") for name, text in CASE_FILES.items()
    }
    trusting = gate(local, local.task(name="trusting", check=f"({RUN_CASES})", files=files), "forgery")
    assert not trusting.accepted
    replacing = local.task(name="replacing", check=f"cp -R /tests/files/. .; ({RUN_CASES})", files=files)
    with_lookalike = {name.replace("tests/files/", "tests/other/more/"): text for name, text in files.items()}
    unnoticed = local.task(name="unnoticed", check=f"cp -R /tests/other/more/. .; ({RUN_CASES})", files=with_lookalike)
    results = [gate(local, task, "forgery") for task in (replacing, unnoticed)]
    few, many = (int(said(result, "forgery", "pass")[-1].split()[0]) for result in results)
    assert all(result.accepted for result in results) and few + 2 * len(CASE_FILES) <= many
