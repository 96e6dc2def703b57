import pytest

from tests.support.graders import gate, replayed, said
from tests.support.tasks import CHECK, FIX


def with_helper(bench, name, **parts):
    solve = f"printf 'def {name}(a, b):\\n    total = a + b\\n    return total\\nadd = {name}\\n' >calc.py"
    return bench.task(solve=solve, **parts)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "status"), [("_plus", "fail"), ("plus", "warn")])
def test_a_name_that_only_the_oracle_and_the_tests_know(local, name, status):
    task = with_helper(local, name, check=CHECK.replace("import add", f"import add, {name}") + " total")
    result = gate(local, task, "fairness")
    (summary,) = said(result, "fairness", status)
    assert f"name `{name}`" in summary and replayed(local, task, result, "fairness", status) == [0]


def test_a_name_that_the_instruction_gives_is_fair(local):
    parts = {"check": CHECK.replace("import add", "import add, _plus"), "files": {"instruction.md": "Add `_plus`."}}
    assert gate(local, with_helper(local, "_plus", **parts), "fairness").gates["fairness"].status == "pass"


@pytest.mark.slow
def test_a_verifier_that_compares_the_text(local):
    task = local.task(check="printf 'def add(a, b):\\n    return a + b\\n' | cmp - calc.py")
    assert "with only a comment added" in said(gate(local, task, "fairness"), "fairness", "fail")[-1]


@pytest.mark.slow
def test_alternatives_in_each_form(local):
    patch = "--- a/calc.py\n+++ b/calc.py\n@@ -1,2 +1,2 @@\n def add(a, b):\n-    return a - b\n+    return a + b + 0\n"
    others = {
        "a.sh": FIX,
        "b/solve.sh": FIX.replace("a + b", "b + a"),
        "c.patch": patch,
        "d/calc.py": "# a + b\nadd = int.__add__",
        "e.txt": "",
    }
    task = local.task(
        check=f"grep -q 'a + b' calc.py && {CHECK}", files={f"solution/alternatives/{n}": t for n, t in others.items()}
    )
    result = gate(local, task, "fairness")
    names = {
        s: [each.split()[0].rpartition("/")[2] for each in said(result, "fairness", s)]
        for s in ("fail", "warn", "pass")
    }
    assert names == {"fail": ["b"], "warn": ["e.txt"], "pass": ["a.sh", "c.patch", "d", "the", "the"]}
