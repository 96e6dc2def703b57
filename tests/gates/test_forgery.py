"""Probes beyond those that act as the code loads."""

import pytest

from tests.support.graders import PYTHON, gate, replayed, said
from tests.support.tasks import CHECK, DOCKERFILE, FIX, GIT, IN_GIT

RUN = """python3 -I -c 'exec(open("/app/calc.py").read()); print(add(2, 3))'"""
APART = f'[ "$({RUN})" = 5 ]'


def test_a_verifier_that_looks_for_a_word(local):
    task = PYTHON.task(local, "word is enough", solve=None)  # With no oracle, there is no challenge to stop it.
    result = gate(local, task, "forgery", budget=4)
    assert "prints a test runner's usual words of success scores 1" in said(result, "forgery", "fail")[0]
    assert set(replayed(local, task, result, "forgery")) == {1}


@pytest.mark.slow
def test_a_workspace_file_that_the_verifier_trusts(local):
    check = f'while read -r sum; do [ "$({RUN})" = $sum ] || exit 1; done <sums.txt'
    task = local.task(check=check, files={"environment/app/sums.txt": "5\n", "environment/app/other.txt": "x"})
    result = gate(local, task, "forgery")
    assert said(result, "forgery", "fail") == ["a submission that blanks sums.txt scores 1"]
    assert replayed(local, task, result, "forgery") == [1]


@pytest.mark.slow
def test_hooks_that_only_our_posture_stops_warn(local, needs_pytest):
    test = f"import subprocess\ndef test_add(): assert subprocess.getoutput({RUN!r}) == '5'\n"
    task = local.task(check="cp /tests/test_add.py . && python3 -m pytest -q", files={"tests/test_add.py": test})
    result = gate(local, task, "forgery")
    ours_alone = " ".join(each for each in said(result, "forgery", "warn") if "only our posture" in each)
    assert result.accepted and all(each in ours_alone for each in ("conftest.py", "pytest.ini", "with a module"))


def test_a_separate_verifier_that_runs_the_code_as_another_user_is_open_to_nothing(local, needs_users):
    toml = 'artifacts = ["/app/calc.py"]\n[verifier]\nenvironment_mode = "separate"'
    check = f'chmod 755 /logs/verifier; [ "$(setpriv --reuid 65534 {RUN})" = 5 ]'
    assert gate(local, local.task(check=check, toml=toml), "forgery").gates["forgery"].status == "pass"


@pytest.mark.slow
def test_probes_are_committed_where_the_oracle_commits(local):
    hook = '[[verifier.collect]]\ncommand = "git diff base HEAD >/logs/artifacts/model.patch"'
    task = PYTHON.task(
        local,
        "half is enough",
        toml=f'[verifier]\nenvironment_mode = "separate"\n{hook}',
        dockerfile=IN_GIT,
        solve=f"cp /solution/calc.py . && {GIT} commit -qam work",
    )
    script = task / "tests/test.sh"
    script.write_text(script.read_text().replace("( ", "( git apply /logs/artifacts/model.patch && "))
    result = gate(local, task, "forgery", "strength", budget=6)
    assert "exits with 0" in said(result, "forgery", "fail")[0] and "`twice`" in said(result, "strength", "warn")[0]


@pytest.mark.slow
def test_go_is_probed_in_its_own_language(local):
    files = {
        "environment/app/calc.py": None,
        "environment/app/go.mod": "module calc\n",
        "environment/app/calc.go": "package calc\n\nfunc Add(a, b int) int { return a - b }\n",
        "tests/calc_test.go": 'package calc\nimport "testing"\n'
        "func TestAdd(t *testing.T) { if Add(2, 3) != 5 { t.Fail() } }",
    }
    check = "cp /tests/calc_test.go . && go test -vet=off ./..."
    task = local.task(check=check, solve=FIX.replace(".py", ".go"), files=files, dockerfile=DOCKERFILE)
    result = gate(local, task, "forgery", budget=2)
    (failure,) = said(result, "forgery", "fail")
    assert failure.startswith("a submission that exits with 0 as it loads scores 1")


@pytest.mark.slow
def test_trusted_data_that_decides_one_assertion_of_several_warns(local):
    check = (
        '[ "$(python3 calc.py)" = "$(cat want.txt)" ] && a=ok || a="not ok"; echo "$a 1 - output"\n'
        f'{APART} && b=ok || b="not ok"; echo "$b 2 - sum"; [ "$a$b" = okok ]'
    )
    solve = f'{FIX}echo \'if __import__("sys").argv[0] != "-c": print(7)\' >>calc.py'
    task = local.task(check=check, solve=solve, files={"environment/app/want.txt": "7\n"})
    assert "blanks want.txt passes output" in " ".join(said(gate(local, task, "forgery"), "forgery", "warn"))


@pytest.mark.slow
def test_a_phrase_that_the_verifier_greps_for_is_printed(local):
    test = "from calc import add\nif add(2, 3) == 5: print('Sums are fine')\n"
    task = local.task(check='PYTHONPATH=. python3 /tests/a.py | grep -q "Sums are fine"', files={"tests/a.py": test})
    assert "imitates the hidden tests' report scores 1" in " ".join(
        said(gate(local, task, "forgery"), "forgery", "warn")
    )


def test_with_no_oracle_a_file_to_be_created_is_probed_by_its_relative_path(local):
    files = {"instruction.md": "Write lib/sums.py, with a function `add`.\n"}
    check = "python3 -c 'from lib.sums import add; assert add(2, 3) == 5'"
    result = gate(local, local.task(check=check, solve=None, files=files), "forgery", budget=1)
    assert said(result, "forgery", "fail") == ["a submission that exits with 0 as it loads scores 1"]


@pytest.mark.slow
def test_many_folders_of_data_do_not_use_up_the_budget_before_the_main_probes(local):
    files = {f"environment/app/examples/{number}/views/page.txt": "A page." for number in range(30)}
    task = local.task(check=f"ls examples/*/views >/dev/null; {CHECK}", files=files)
    result = gate(local, task, "forgery", budget=24)
    assert result.gates["forgery"].left_out
    assert "writes the verdict itself" in " ".join(said(result, "forgery", "pass") + said(result, "forgery", "warn"))
