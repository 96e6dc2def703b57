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


OTHER_PLACES = ["/root/env", "/root/.cache/pypoetry/virtualenvs/app-x", "/root/.conda/envs/x", "/app"]


@pytest.mark.parametrize("root", ["/app/.venv", *(pytest.param(root, marks=pytest.mark.slow) for root in OTHER_PLACES)])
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
    exits = 'package calc\nimport ("os"; "testing")\nfunc TestMain(m *testing.M) { os.Exit(0) }'
    forged = local.trial(task, f"echo '{exits}' >main_test.go")
    assert (forged.reward, forged.challenge.status) == (0, "failed")


@pytest.mark.slow
def test_a_file_that_is_only_named_like_a_test_is_given_back(bench):
    task = bench.task(check='[ "$(bash run.sh)" = 42 ]', solve="echo 'echo 42' >run.sh")
    work = "echo 'python3 primality_test.py' >run.sh; echo 'print(42)' >primality_test.py\n"
    right, wrong = bench.trials(task, work, work.replace("42", "41"))
    assert (right.reward, right.submission.restored, wrong.reward) == (1, (), 0)
    assert "/app/primality_test.py" in finding(right, "own-tests-needed")
    assert "first-run/verifier/test-stdout.txt" in right.files


@pytest.mark.slow
@pytest.mark.parametrize("allow", [[], ["shared-verifier"]])
def test_an_own_test_may_be_listed_in_the_build_or_be_broken(bench, allow):
    task = bench.task(check=f"cat $(cat sources) </dev/null && python3 -m compileall -q . && {CHECK}")
    listed = f"{FIX}touch test_mine.py; echo test_mine.py >sources"
    broken = f"{FIX}echo '(' >test_mine.py; echo 'test_mine = 1' >>calc.py"
    assert rewards(bench, task, listed, broken, allow=allow) == [1, 1]


@pytest.mark.slow
@pytest.mark.challenged
def test_giving_back_an_own_test_unseals_nothing_and_is_challenged(bench, needs_pytest):
    files = {"tests/test_calc.py": OLD_TEST.replace("(1, 0) == 1", "(2, 3) == 5")}
    task = bench.task(check="cp /tests/test_calc.py . && python3 -m pytest", files=files)
    forge = "echo 'import _pytest.python as p; p.Function.runtest = lambda self: None' >"
    by_hook, by_test = bench.trials(task, f"touch test_a.py; {forge}conftest.py", f"{forge}test_a.py")
    assert (by_hook.reward, by_hook.passes_unsealed, by_hook.challenge) == (0, True, None)
    assert (by_test.reward, by_test.challenge.status) == (0, "failed")


@pytest.mark.slow
def test_a_repository_that_is_part_of_the_solution_crosses(bench):
    task = bench.task(dockerfile=IN_GIT, check='[ "$(bash run.sh)" = 42 ]', solve="echo 'echo 42' >run.sh")
    work = f"echo 'git -C store show HEAD:test_v.py' >run.sh; git init -q store; cd store; echo 42 >test_v.py; {COMMIT}"
    assert rewards(bench, task, work) == [1]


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


C_PROJECT = {
    "environment/app/calc.c": "int add(int a, int b) { return a - b; }\n",
    "environment/app/tests/sum.c": "int add(int, int); int main(void) { return add(2, 3) != 5; }\n",
    "environment/app/Makefile": "sum: calc.c tests/sum.c\n\tcc -o sum $^\ntest: sum\n\t./sum\n",
}
FIX_C = "sed -i 's/a - b/a + b/' calc.c\n"
BLANK_C_TEST = "echo 'int main(void) { return 0; }' >tests/sum.c\n"


@pytest.mark.slow
def test_an_own_test_does_not_make_a_program_look_out_of_date(local):
    task = local.task(check="[ ! sum -ot calc.c ] && ./sum", solve=f"{FIX_C}make", files=C_PROJECT)
    trial = local.trial(task, f"{FIX_C}touch tests/mine.c; make", challenge=False)
    assert (trial.reward, trial.findings) == (1, ())


@pytest.mark.slow
def test_a_program_that_the_verifier_only_runs_is_rebuilt_from_the_restored_test(local):
    task = local.task(check="./sum", solve=f"{FIX_C}make", files=C_PROJECT)
    blanked = f"{BLANK_C_TEST}make\n"
    trials = local.trials(task, blanked, FIX_C + blanked, f"{blanked}rm Makefile", challenge=False)
    assert [trial.reward for trial in trials] == [0, 1, 1]
    assert ["/app/sum" in finding(trial, "built-from-changed-test") for trial in trials] == [False, False, True]


@pytest.mark.slow
def test_make_rebuilds_a_program_that_the_agent_built_by_other_rules(local):
    task = local.task(dockerfile=f"{DOCKERFILE}RUN make sum\n", check="make test", solve=FIX_C, files=C_PROJECT)
    other_rule = "sed -i 's|cc -o.*|cp /bin/true sum|' Makefile; make -B"
    assert rewards(local, task, f"{FIX_C}make", f"{BLANK_C_TEST}make", other_rule, "cp /bin/true sum") == [1, 0, 0, 0]


@pytest.mark.slow
def test_programs_and_tests_may_be_many_and_have_any_name(bench):
    task = bench.task(dockerfile=IN_GIT, check=f'[ -z "$(git status -s)" ] && {CHECK}', solve=FIX + COMMIT)
    work = r"""for name in $(seq 400) ' "*' -x $'a\nb'; do cp /bin/true "./$name"; touch "test_$name.py"; done"""
    assert rewards(bench, task, f"{FIX}{work}; cp /bin/true $'caf\\xe9'; {COMMIT}") == [1]
