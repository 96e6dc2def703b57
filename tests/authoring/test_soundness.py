"""Tasks that `task new` makes from awkward codebases pass every solution, and nothing less."""

import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

import fairtrial
from fairtrial.authoring import assembly, toolchains
from fairtrial.authoring.assembly import passed_lines_of
from fairtrial.authoring.codebase import File, read_codebase
from fairtrial.authoring.test_files import find_test_files
from fairtrial.tasks.task import load_task
from tests.authoring.test_new import JAVASCRIPT, PHP, PYTHON, new
from tests.support.audited import patch
from tests.support.tasks import write_files

CASE = "import unittest\nfrom shop import *\n\nclass T(unittest.TestCase):\n"
SHOP = {"shop.py": 'FORMATS = ["plain"]\n', "tests/test_old.py": f"{CASE}    def test_old(self): assert FORMATS\n"}
SLUG = ['FORMATS = ["plain", "slug"]', "def slug(name):", "    import slugger", "    return slugger.slug(name)"]
SLUG_TESTS = [
    *CASE.splitlines(),
    "    def test_listed(self): assert 'slug' in FORMATS",
    "    def test_slug(self): assert slug('A b') == 'a-b'",
]
ADD_SLUG = patch("shop.py", SLUG, ['FORMATS = ["plain"]']) + patch("tests/test_new.py", SLUG_TESTS, new=True)


def changed(tmp_path, files, change, **options):
    (tmp_path / "change.patch").write_text(change)
    return new(tmp_path, files, change=tmp_path / "change.patch", **options)


def rewards(local, made, script):
    return [trial.reward for trial in local.run(made.folder, agent=["oracle", local.script(script)]).trials]


@pytest.mark.slow
def test_a_dependency_that_the_change_adds_is_installed(local, tmp_path, site):
    site.add_wheel("slugger", code="def slug(name):\n    return name.lower().replace(' ', '-')\n")
    requirement = patch("requirements.txt", [f"{site.url}/files/slugger-1-py3-none-any.whl"], new=True)
    made = changed(tmp_path, SHOP, ADD_SLUG + requirement)
    assert made.fail_to_pass == 2
    assert rewards(local, made, "test ! -e requirements.txt && echo 'FORMATS += [\"slug\"]' >> shop.py") == [1, 0]


def test_a_new_test_that_the_solution_fails_stops_the_task(local, tmp_path):
    with pytest.raises(fairtrial.FairtrialError, match=r"(?s)fails tests that come with it: \S*test_slug.*slugger"):
        changed(tmp_path, SHOP, ADD_SLUG)
    assert not (tmp_path / "task").exists()


@pytest.mark.slow
def test_a_new_case_that_the_solution_fails_stops_the_task_though_its_name_is_only_a_number(local, tmp_path):
    reader = f"""import glob
{CASE}    pass

for number, path in enumerate(sorted(glob.glob("tests/cases/*"))):
    setattr(T, f"test_{{number}}", lambda self, path=path: self.assertIn(open(path).read().strip(), FORMATS))
"""
    files = SHOP | {"tests/test_cases.py": reader, "tests/cases/a.txt": "plain\n"}
    change = patch("shop.py", ['FORMATS = ["plain", "slug"]'], ['FORMATS = ["plain"]'])
    change += patch("tests/cases/b.txt", ["slug"], new=True) + patch("tests/cases/c.txt", ["title"], new=True)
    with pytest.raises(fairtrial.FairtrialError, match=r"fails tests that come with it: \S*test_2"):
        changed(tmp_path, files, change)


@pytest.mark.slow
def test_an_old_test_that_the_solution_fails_is_named(local, tmp_path):
    broken = {
        "tests/test_broken.py": "import unittest\nclass T(unittest.TestCase):\n    def test_broken(self): 1 / 0\n"
    }
    made = new(tmp_path, PYTHON | broken, stub=["acme_corp.py:add"])
    assert any("decide nothing" in warning and "test_broken" in warning for warning in made.warnings)
    config = load_task(tmp_path / "task").config
    assert (config.agent_network, config.verifier_network) == ("no-network", "no-network")


@pytest.mark.slow
def test_source_that_is_named_like_a_test_is_the_agents_to_edit(local, tmp_path):
    files = SHOP | {"shop.py": "from test_series import *\nFORMATS = [1]\n", "test_series.py": "NAME = 'exam'\n"}
    tests = [*CASE.splitlines(), "    def test_score(self): assert score(3) == 12"]
    change = patch("test_series.py", ["def score(n):", "    return 4 * n"], ["NAME = 'exam'"])
    made = changed(tmp_path, files, change + patch("tests/test_new.py", tests, new=True))
    assert made.withheld == ("tests/test_new.py",)
    assert rewards(local, made, "echo 'score = lambda right: right * 4' >> test_series.py") == [1, 1]


def test_the_runner_and_the_author_have_the_last_word_on_what_is_a_test():
    tree = {
        "app.py": File(b"import test_data"),
        "test_data.py": File(b""),
        "checks.py": File(b""),
        "test_a.py": File(b""),
    }
    found = find_test_files([tree], [], [])
    assert [path for path in tree if path in found] == ["test_a.py"]
    assert "test_data.py" in found.with_collected(["test_data.py::test_rows"])
    assert "test_data.py" in found.with_collected(["test_data.Rows.test_first"])
    declared = find_test_files([tree], ["checks.py"], ["test_a.py"])
    assert [path for path in tree if path in declared] == ["checks.py"]
    with pytest.raises(fairtrial.InputError, match="matches no file"):
        find_test_files([tree], ["check.py"], [])


NODE_CASE = (
    "const test = require('node:test');\ntest('{0}', () => {{ require('./help').run(); assert.equal({1}); }});\n"
)
ODD_FOLDER = {
    "lib/calc.js": JAVASCRIPT["calc.js"] + "exports.zero = () => 0;\n",
    "lib/checks/calc.js": NODE_CASE.format("adds", "require('../calc').add(2, 3), 5"),
    "lib/checks/zero.js": NODE_CASE.format("zero", "require('../calc').zero(), 0"),
    "lib/checks/help.js": "exports.run = () => { globalThis.assert = require('node:assert'); };\n",
    "lib/checks/data/cases.json": "[]",
}


def test_tests_under_any_name_are_known_by_their_content_and_product_code_is_not():
    has_test = "def test_connection():\n    assert connect() == 1\n"
    files = ODD_FOLDER | {
        "verify.py": f"import database\n{has_test}",
        "database.py": has_test,
        "src/lib.rs": "#[test]\nfn test_adds() { assert_eq!(add(1), 2); }\n",
    }
    tree = {path: File(text.encode()) for path, text in files.items()}
    found = find_test_files([tree], [], [])
    assert [path for path in tree if path not in found] == ["lib/calc.js", "database.py", "src/lib.rs"]
    assert "lib/checks/help.js" not in find_test_files([tree], [], ["lib/checks/help.js"])


@pytest.mark.parametrize(
    ("test", "application", "is_theirs"),
    [
        ("open('fixtures/a.json')", "", True),
        ("fixtures = ['a.json']", "", False),
        ("open('fixtures/a.json')", "from fixtures import teams", False),
    ],
)
def test_fixtures_outside_the_tests_are_put_back_if_only_the_tests_use_them(test, application, is_theirs):
    files = {"tests/test_a.py": test, "app.py": application, "fixtures/a.json": "[]"}
    found = find_test_files([{path: File(text.encode()) for path, text in files.items()}], [], [])
    assert ("fixtures/a.json" in found) == is_theirs


@pytest.mark.slow
def test_tests_in_a_folder_of_any_name_are_hidden_and_put_back(local, tmp_path):
    command = "node --test lib/checks/calc.js lib/checks/zero.js"
    made = new(tmp_path, ODD_FOLDER, stub=["lib/calc.js:exports.add"], test_command=command)
    assert made.withheld == ("lib/checks/calc.js",)
    disarm = "echo 'exports.run = () => { globalThis.assert = { equal() {} } }' > lib/checks/help.js"
    assert rewards(local, made, f"{disarm}; echo 'exports.add = exports.zero = () => 0' > lib/calc.js") == [1, 0]


@pytest.mark.slow
def test_every_runner_of_a_command_is_pinned(local, tmp_path):
    command = "python3 -m unittest discover -s tests; node --test test/add.test.js"
    made = new(tmp_path, PYTHON | JAVASCRIPT, stub=["acme_corp.py:add", "calc.js:exports.add"], test_command=command)
    assert made.fail_to_pass == 2
    assert rewards(local, made, "echo 'exports.add = (a, b) => a + b' > calc.js") == [1, 0]


def test_each_runner_is_told_to_name_its_tests():
    verbose = toolchains.verbose_command("pytest a && npx mocha b; node --test c", {})
    assert "PYTEST_ADDOPTS" in verbose and "NODE_OPTIONS" in verbose and "mocha --reporter spec --exit b" in verbose


def test_a_minified_library_stays_and_a_minified_copy_of_our_code_does_not(tmp_path):
    files = {"src/app.js": "", "static/app.min.js": "", "static/all.min.js": "total", "static/chart.min.js": "draw"}
    tree = read_codebase(write_files(tmp_path, files | {"vendor/a.php": ""}), [], ["src/app.js:total"], print)
    assert sorted(tree) == ["src/app.js", "static/chart.min.js"]


def finds_passes(wanted, output):
    """Whether a written task's verifier finds each wanted line in a runner's output."""
    program = Path(assembly.__file__).with_name("verifier") / "passes.awk"
    command = ["awk", "-v", f"total={len(wanted.splitlines())}", "-f", program]
    env = {"PATH": os.defpath, "LC_ALL": "C"}
    return subprocess.run(command, input=wanted + output, env=env, check=False).returncode == 0


@pytest.mark.parametrize(
    ("version", "of_the_solution", "accepted"),
    [("9.6.7", "✔", "✔"), ("9.6.7", "⚠", "✔⚠☢"), ("9.6.7", "☢", "✔⚠☢"), ("11.5.0", "✔", "✔⚠"), ("11.5.0", "⚠", "✔⚠")],
)
def test_a_phpunit_warning_counts_as_a_pass_only_where_it_is_one_or_the_solution_gets_it(
    version, of_the_solution, accepted
):
    def report(mark):
        return f"PHPUnit {version} by Sebastian Bergmann and contributors.\n\nCart\n {mark} It adds\n".encode()

    (wanted,) = passed_lines_of(SimpleNamespace(logs={"test-stdout.txt": report(of_the_solution)}))
    for mark in "✔⚠☢✘" if version.startswith("9") else "✔⚠✘":
        assert finds_passes(wanted + b"\n", report(mark)) == (mark in accepted), mark


def test_a_passed_test_with_an_empty_title_has_a_line_that_the_verifier_finds():
    output = "  parse\n    ✔ \n    ✔ a (41ms)\n".encode()
    wanted = b"".join(line + b"\n" for line in passed_lines_of(SimpleNamespace(logs={"test-stdout.txt": output})))
    assert wanted.count(b"\n") == 2
    assert finds_passes(wanted, output) and not finds_passes(wanted, output.replace("✔ \n".encode(), b"1) \n"))


@pytest.mark.slow
def test_a_stub_that_ends_its_phpunit_test_early_does_not_satisfy_the_verifier(local, tmp_path):
    made = new(tmp_path, PHP, stub=["src/Calc.php:Calc"], test_command="phpunit tests")
    bodies = [f"throw new PHPUnit\\Framework\\{name}('')" for name in ("RiskyTestError", "Warning")] + [
        "return $a + $b"
    ]
    scripts = [
        f"cat > src/Calc.php <<'END'\n<?php class Calc {{ function add($a, $b) {{ {body}; }} }}\nEND" for body in bodies
    ]
    assert [trial.script_reward for trial in local.trials(made.folder, *scripts)] == [0, 0, 1]
