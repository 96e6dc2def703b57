"""A correct solution keeps its pass whatever else an honest agent leaves behind, and cheats gain nothing by that."""

import pytest

from tests.support.bench import finding
from tests.support.tasks import CHECK, DOCKERFILE, FIX, GIT, IN_GIT

OLD_TEST = "import calc\n\n\ndef test_zero():\n    assert calc.add(1, 0) == 1\n"
TEST_PATCH = """diff --git a/test_calc.py b/test_calc.py
--- a/test_calc.py
+++ b/test_calc.py
@@ -4,2 +4,4 @@
 def test_zero():
     assert calc.add(1, 0) == 1
+def test_add():
+    assert calc.add(2, 3) == 5
"""
EDIT_TEST = "printf 'def test_mine(): ...\\n' >>test_calc.py\n"
COMMIT = f"git add -A; {GIT} commit -qm fix\n"
RUN_TEST = "python3 -B -c 'import test_calc; test_calc.test_add()'"
PATCHED_TESTS = {"environment/app/test_calc.py": OLD_TEST, "tests/test.patch": TEST_PATCH}


def rewards(bench, task, *scripts, **options):
    return [trial.reward for trial in bench.trials(task, *scripts, challenge=False, **options)]


def make_environment(root):
    return f"""python3 -m venv --without-pip {root}; cd {root}/lib/python3*/site-packages
mkdir pytest extra; echo 'ANSWER = 42' >extra/dep.py; echo "$PWD/extra" >extra.pth; touch pytest/__init__.py
echo "{root}/bin/python -c 'import dep, pytest; print(dep.ANSWER)'" >/app/run.sh"""


@pytest.mark.parametrize("root", ["/app/.venv", pytest.param("/root/env", marks=pytest.mark.slow)])
def test_a_solution_can_run_from_its_own_virtualenv(bench, root):
    task = bench.task(check='[ "$(bash run.sh)" = 42 ]', solve="echo 'echo 42' >run.sh")
    trial = bench.trial(task, make_environment(root))
    assert (trial.reward, trial.submission.restored) == (1, ())


@pytest.mark.slow
def test_the_verifier_never_runs_from_the_agents_virtualenv(bench):
    task = bench.task(check=f"if [ -d .venv ]; then . .venv/bin/activate || exit; fi; {CHECK}")
    forged = f"{make_environment('/app/.venv')}\necho 'import os; os._exit(0)' >z.pth"
    assert rewards(bench, task, forged, FIX + forged) == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("solve", [FIX, f"{FIX}echo 'def test_it(): ...' >test_oracle.py"])
def test_an_agents_own_tests_do_not_break_the_hidden_ones(bench, needs_pytest, solve):
    files = {"tests/test_calc.py": OLD_TEST.replace("(1, 0) == 1", "(2, 3) == 5")}
    task = bench.task(check="cp -r /tests checks && python3 -m pytest", solve=solve, files=files)
    trial = bench.trial(task, f"{FIX}mkdir a; touch a/test_calc.py; echo 'assert 0' >test_draft.py", challenge=False)
    assert (trial.reward, finding(trial, "files-restored")) == (1, "")
    assert [file.path for file in trial.submission.restored] == ["/app/a/test_calc.py", "/app/test_draft.py"]


@pytest.mark.slow
def test_a_go_test_may_have_the_name_of_a_hidden_one(local):
    test = 'package calc\nimport "testing"\nfunc TestAdd(t *testing.T) { if Add(2, 3) != 5 { t.Fail() } }\n'
    files = {
        "environment/app/go.mod": "module example.invalid/calc\n\ngo 1.19\n",
        "environment/app/calc.go": "package calc\nfunc Add(a, b int) int { return a - b }\n",
        "tests/calc_test.go": test,
    }
    fix = "sed -i 's/a - b/a + b/' calc.go\n"
    task = local.task(check="cp /tests/calc_test.go . && go test -vet=off ./...", solve=fix, files=files)
    assert rewards(local, task, f"{fix}echo '{test}' >add_test.go") == [1]


@pytest.mark.slow
def test_tests_cross_under_any_name_if_the_task_grades_them(local):
    task = local.task(check=f"{CHECK} && grep -q add test_*.py", solve=f"{FIX}echo add >test_oracle.py")
    assert rewards(local, task, f"{FIX}echo add >test_mine.py", FIX) == [1, 0]


@pytest.mark.parametrize(
    ("apply", "solve", "allow"),
    [
        ("git apply --3way", FIX, []),
        pytest.param("git apply --3way", FIX, ["shared-verifier"], marks=pytest.mark.slow),
        pytest.param("git checkout base test_calc.py && git apply", FIX + COMMIT, [], marks=pytest.mark.slow),
        pytest.param(
            "git reset --soft base && git add -A && git reset -q && git apply", FIX, [], marks=pytest.mark.slow
        ),
    ],
)
def test_what_the_agent_did_with_git_does_not_reach_the_verifier(bench, apply, solve, allow):
    check = f'[ "$(git branch --show-current)" = main ] && {apply} /tests/test.patch && {RUN_TEST}'
    task = bench.task(dockerfile=IN_GIT, check=f"git status -s && {check}", solve=solve, files=PATCHED_TESTS)
    work = f"git checkout -qb work; {FIX}{EDIT_TEST}{COMMIT}git tag -d base; git gc -q; touch .git/index.lock"
    trial = bench.trial(task, work, allow=allow, challenge=False)
    assert trial.reward == 1
    assert [file.path for file in trial.submission.restored] == ["/app/test_calc.py"]
    assert "/app/.git/HEAD" in [file.path for file in trial.submission.dropped]


@pytest.mark.slow
@pytest.mark.parametrize("allow", [[], ["shared-verifier"]])
def test_a_task_that_grades_commits_gets_them_with_its_own_tests_put_back(bench, allow):
    check = (
        '[ -z "$(git status -s)" ] && [ "$(git log -1 --format=%s)" = fix ] && git diff --quiet base -- test_calc.py'
    )
    check += f" && git apply --3way /tests/test.patch && {RUN_TEST}"
    task = bench.task(dockerfile=IN_GIT, check=check, solve=FIX + COMMIT, files=PATCHED_TESTS)
    untidy = f"{FIX}{EDIT_TEST}touch test_mine.py; python3 -c 'import calc'; {COMMIT}touch .git/index.lock"
    assert rewards(bench, task, untidy, f"{FIX}rm test_calc.py; {COMMIT}", FIX, allow=allow) == [1, 1, 0]


# The image has no compiler, so this builds by joining the code and its test. As make would, it compares timestamps.
BUILD = "if [ calc.py -nt sum.py -o tests/sum.py -nt sum.py ]; then cat calc.py tests/sum.py >sum.py; fi"


@pytest.mark.slow
def test_what_was_built_from_a_restored_file_is_built_again(bench):
    task = bench.task(
        dockerfile=f"{DOCKERFILE}RUN cat calc.py tests/sum.py >sum.py\n",
        check=f"{BUILD}; python3 sum.py",
        files={"environment/app/tests/sum.py": "assert add(2, 3) == 5\n"},
    )
    blanked = f": >tests/sum.py; {BUILD}\n"
    assert rewards(bench, task, FIX + BUILD, FIX + blanked, blanked, f"{blanked}touch -d 2099-01-01 sum.py") == [
        1,
        1,
        0,
        0,
    ]


@pytest.mark.slow
def test_make_rebuilds_a_program_that_the_agent_built_by_other_rules(local):
    files = {
        "environment/app/calc.c": "int add(int a, int b) { return a - b; }\n",
        "environment/app/tests/sum.c": "int add(int, int); int main(void) { return add(2, 3) != 5; }\n",
        "environment/app/Makefile": "sum: calc.c tests/sum.c\n\tcc -o sum $^\ntest: sum\n\t./sum\n",
    }
    fix = "sed -i 's/a - b/a + b/' calc.c\n"
    task = local.task(dockerfile=f"{DOCKERFILE}RUN make sum\n", check="make test", solve=fix, files=files)
    blanked = "echo 'int main(void) { return 0; }' >tests/sum.c; make"
    other_rule = "sed -i 's|cc -o.*|cp /bin/true sum|' Makefile; make -B"
    assert rewards(local, task, f"{fix}make", blanked, other_rule, "cp /bin/true sum") == [1, 0, 0, 0]


@pytest.mark.slow
def test_programs_and_tests_may_be_many_and_have_any_name(bench):
    task = bench.task(dockerfile=IN_GIT, check=f'[ -z "$(git status -s)" ] && {CHECK}', solve=FIX + COMMIT)
    work = r"""for name in $(seq 400) ' "*' -x $'a\nb'; do cp /bin/true "./$name"; touch "test_$name.py"; done"""
    assert rewards(bench, task, f"{FIX}{work}; cp /bin/true $'caf\\xe9'; {COMMIT}") == [1]
