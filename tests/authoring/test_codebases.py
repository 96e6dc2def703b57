"""`task new` works out how real projects are installed and tested, and its tasks in Go are sound."""

import shutil

import pytest

from fairtrial.authoring import toolchains
from fairtrial.authoring.blueprint import TaskBlueprint
from fairtrial.authoring.codebase import File
from fairtrial.authoring.stubs import contract_of, stub_functions
from fairtrial.authoring.test_definitions import files_defining_tests
from fairtrial.languages.projects.python_requirements import PythonRequirements
from fairtrial.records.pipeline import TaskOrigin
from tests.authoring.test_new import new


def tree_of(files):
    return {path: File(text.encode()) for path, text in files.items()}


def dockerfile(files, language, command, solution=None):
    return toolchains.build_steps(
        tree_of(files), tree_of(files | (solution or {})), language, command, None, None
    ).dockerfile()


PROJECT = '[project]\nname = "My_Shop"\ndependencies = ["a"]\n'


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"pyproject.toml": PROJECT + 'optional-dependencies = {test = ["my-shop[x]"], x = ["b"], dev = ["c"]}'},
            "a b",
        ),
        ({"pyproject.toml": PROJECT + '[dependency-groups]\ndev = ["ruff", {include-group = "x"}]\nx = ["b"]'}, "a b"),
        ({"pyproject.toml": PROJECT, "uv.lock": '[[package]]\nname = "a"\nversion = "2"'}, "a a==2"),
        (
            {
                "pyproject.toml": '[tool.poetry]\nname = "s"\ndependencies = {python = "^3", a = "^0.2.1", b = "*"}\n'
                'group.test.dependencies = {c = "~1.2", d = {version = "3", extras = ["e"]}}'
            },
            "a>=0.2.1,<0.3 b c>=1.2,<1.3 d[e]==3",
        ),
        ({"setup.cfg": "[options]\ninstall_requires =\n a\n[options.extras_require]\ntesting = b"}, "a b"),
        (
            {"setup.py": "NEEDS = ['a']\nsetup(name='s', version=f(), install_requires=NEEDS, tests_require=['b'])"},
            "a b",
        ),
        ({"tox.ini": "[testenv]\ndeps =\n old: b<2\n new: b>=2\n -r{toxinidir}/x.txt", "x.txt": "c"}, "b c"),
        (
            {
                "requirements/test.txt": "-r base.txt\n-e .\nmy.shop==1\nb==2 \\\n --hash=sha256:0 # why\nb==3",
                "requirements/base.txt": "-r test.txt\nc",
                "pyproject.toml": PROJECT,
            },
            "a c b==2",
        ),
        ({"pyproject.toml": "not [ toml", "setup.cfg": "no section", "setup.py": "print 1"}, ""),
        ({"pyproject.toml": "project = 1\ndependency-groups = []\n[tool]\npoetry = {group = 3}"}, ""),
    ],
)
def test_python_dependencies_are_found_wherever_they_are_declared(files, expected):
    assert PythonRequirements({path: text.encode() for path, text in files.items()}).for_tests() == expected.split()


def test_a_release_of_the_project_is_removed_in_the_step_that_may_install_it():
    steps = dockerfile({"pyproject.toml": PROJECT}, "python", "pytest").splitlines()
    assert any("--no-cache-dir a " in step and step.endswith("uninstall -y my-shop") for step in steps)
    assert "'*/node_modules/shop'" in dockerfile(
        {"package.json": '{"name": "shop", "dependencies": {"a": "1"}}'}, "javascript", "npx jest"
    )


def test_pytest_gets_its_plugins_but_does_not_grade_coverage():
    files = {
        "pytest.ini": "[pytest]\nasyncio_mode = auto\naddopts = -x --cov s --cov-fail-under=100 -l",
        "test_a.py": "",
    }
    command = toolchains.guess_command(tree_of(files), "python")
    assert command == "python3 -m pytest -o addopts=-l"
    assert "pytest-asyncio pytest-cov" in dockerfile(files, "python", command)


def test_the_verifier_itself_puts_back_the_runners_settings_unless_the_solution_changes_them():
    starter = tree_of({"pyproject.toml": PROJECT, "tox.ini": ""})
    origin = TaskOrigin(application="shop", language="python", solution="change")
    files = TaskBlueprint("t", starter, starter | tree_of({"tox.ini": "[tox]"}), "", "pytest", origin).files((), b"")
    replaced = files["tests/replaced.txt"].content.split()
    assert b"pytest.ini" in replaced and b"tox.ini" not in replaced and "tests/files/pyproject.toml" in files


def test_a_django_project_uses_djangos_runner_unless_it_has_the_pytest_plugin():
    files = {"manage.py": "", "shop/tests.py": ""}
    command = toolchains.guess_command(tree_of(files), "python")
    assert toolchains.verbose_command(command, {}).startswith("python3 manage.py test --verbosity 2")
    assert "pytest" in toolchains.guess_command(tree_of(files | {"requirements-dev.txt": "pytest-django"}), "python")


@pytest.mark.parametrize(
    ("lock", "content", "manager"),
    [
        ("pnpm-lock.yaml", "lockfileVersion: '6.0'", "pnpm@8"),
        ("yarn.lock", "# yarn lockfile v1", "yarn@1"),
        ("yarn.lock", "\n__metadata:", "@yarnpkg/cli-dist@4"),
    ],
)
def test_a_lock_file_chooses_the_package_manager(lock, content, manager):
    files = {"package.json": '{"devDependencies": {"jest": "29"}}', lock: content}
    text = dockerfile(files, "javascript", "npx jest", {lock: content + " " * 50_000})
    assert manager in text and "npm install --ignore" not in text and len(text) < 2000


GO = {
    "go.mod": "module example.com/shop\n\ngo 1.16\n",
    "shop.go": 'package shop\n\nimport (\n\t"net/url"\n\t"strings"\n)\n\ntype Item struct{ Host string }\n\n'
    "// Slug lowers\n// a name.\nfunc Slug(name string) string {\n\treturn url.PathEscape(strings.ToLower(name))\n}\n\n"
    "func (url Item) String() string {\n\treturn strings.TrimSpace(url.Host)\n}\n",
    "a_test.go": 'package shop\n\nimport (\n\t"os"\n\t"testing"\n)\n\nfunc TestSlug(t *testing.T) {\n'
    '\twant, _ := os.ReadFile("testdata/slug")\n\tif Slug("A") != string(want) {\n\t\tt.Fail()\n\t}\n}\n',
    "b_test.go": 'package shop\n\nimport "testing"\n\nfunc TestItem(t *testing.T) { _ = Item{}.String() }\n',
    "testdata/slug": "a",
}


def test_a_go_stub_keeps_only_the_imports_that_are_still_used():
    starter, functions = stub_functions(tree_of(GO), ["shop.go:Slug"])
    assert b'import (\n\t"strings"\n)' in starter["shop.go"].content
    assert contract_of(functions["shop.go"][0]).startswith("// Slug lowers\n// a name.\nfunc Slug")
    starter, _ = stub_functions(tree_of(GO), ["shop.go:Slug", "shop.go:Item.String"])
    assert starter["shop.go"].content.startswith(b"package shop\n\ntype Item")


def test_go_tests_that_need_a_withheld_file_are_withheld_with_it():
    files = {
        "x/a_test.go": "func TestA(t *testing.T) {}\nfunc helper() {}",
        "x/b_test.go": "func TestB(t *testing.T) { helper() }",
        "x/c_test.go": "func TestC(t *testing.T) {}",
        "y/a_test.go": "func TestA(t *testing.T) {}",
    }
    assert files_defining_tests(["example.com/m/x.TestA/1.5"], tree_of(files)) == {"x/a_test.go", "x/b_test.go"}


def rewards_of(local, made, *scripts):
    trials = local.run(made.folder, agent=[local.script(script) for script in scripts], challenge=False).trials
    return [trial.reward for trial in trials]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("go", path="/usr/local/bin:/usr/bin"), reason="needs Go")
def test_a_go_stub_fails_only_the_tests_that_reach_it(local, tmp_path):
    made = new(tmp_path, GO, stub=["shop.go:Slug"], test_command=None)
    assert (made.accepted, made.fail_to_pass, made.pass_to_pass, made.withheld) == (True, 1, 1, ("a_test.go",))
    right = """sed -i 's/panic(.*/print("no newline"); return strings.ToLower(name)/' shop.go; cp b_test.go c_test.go"""
    wrong = """sed -i 's/panic(.*/return ""/' shop.go; : > testdata/slug"""
    assert rewards_of(local, made, right, wrong) == [1, 0]
