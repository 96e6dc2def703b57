"""The habits of honest agents, and the gate that tries them."""

import pytest

from fairtrial.gates.habits import oracle_with_habits
from fairtrial.tasks.task import load_task
from tests.support.graders import gate, replayed, said
from tests.support.tasks import CHECK, IN_GIT

SOURCES = {
    "go.mod": "module example.invalid/calc\n\ngo 1.19\n",
    "calc.go": "package calc\n\nfunc Add(a, b int) int { return a  -  b }\n",
    "calc.js": "exports.add = (a, b) => a  -  b\n",
    "Calc.java": "class Calc {\n    public static int add(int a, int b) {\n        return a  -  b;\n    }\n}\n",
    "test_old.py": "def test_old(): ...\n",
}


@pytest.mark.slow
def test_every_habit_leaves_its_mark_and_the_solution_still_works(local):
    files = {f"environment/app/{name}": text for name, text in SOURCES.items()}
    check = f"{CHECK} 2>&1 | grep -x 'running add' && node calc.js 2>&1 | grep -x starting"
    check += " && grep -q 'running add' Calc.java && gofmt calc.go | grep starting && grep -q 'a + b' calc.go"
    task = local.task(dockerfile=IN_GIT, solve="sed -i '/return\\|=>/s/ - / + /' ?alc.*", check=check, files=files)
    trial = local.trial(task, oracle_with_habits(load_task(task)).decode())
    assert (trial.reward, trial.stop_reason) == (1, "finished"), local.output(trial)
    changed = {file.path.removeprefix("/app/") for file in trial.submission.changed}
    assert changed >= {"test_old.py", "tests/test_calc.py", "scratch_test.go", "scratch.test.js", "ScratchTest.java"}
    assert changed >= {".venv/pyvenv.cfg", "NOTES.md"}


@pytest.mark.slow
@pytest.mark.parametrize(("instruction", "status"), [("Fix add.", "fail"), ("Fix add. Do not commit.", "warn")])
def test_the_gate_names_the_habit_that_a_verifier_punishes(local, instruction, status):
    task = local.task(
        dockerfile=f"{IN_GIT}ENV PYTHONDONTWRITEBYTECODE=1\n",
        solve="sed -i 's/a - b/a + b/' calc.py; git add calc.py",
        check=f"{CHECK} && ! git diff --cached --quiet",
        files={"instruction.md": instruction},
    )
    result = gate(local, task, "fairness")
    (summary,) = said(result, "fairness", status)
    assert "the habit `commit`" in summary
    assert replayed(local, task, result, "fairness", status) == [0]
