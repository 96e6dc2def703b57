"""A codebase's test command is lean, its image has what the tests need, and its CI fills in what manifests omit."""

import json
import shutil
import subprocess
from datetime import UTC, datetime, timedelta, timezone

import pytest

from fairtrial.authoring.codebase import File
from fairtrial.authoring.toolchains import verbose_command
from fairtrial.languages.projects import go, node, php, rust
from fairtrial.languages.projects.as_of_date import lines_as_of
from fairtrial.languages.projects.python_requirements import PythonRequirements
from fairtrial.languages.python import PYTHON
from tests.support.tasks import GIT, write_files


def encoded(files):
    return {path: (text if isinstance(text, str) else json.dumps(text)).encode() for path, text in files.items()}


def workflow(*jobs):
    """Return a workflow whose jobs have these settings. A step that is a string is a command."""
    tables = {}
    for index, job in enumerate(jobs):
        steps = [{"run": step} if isinstance(step, str) else step for step in job["steps"]]
        tables[f"job{index}"] = {"runs-on": "ubuntu-latest"} | job | {"steps": steps}
    return {".github/workflows/ci.yml": {"jobs": tables}}


def node_command(files):
    return node.TOOLCHAIN.guess_test_command(encoded(files)).replace("node_modules/.bin/", "")


@pytest.mark.parametrize(
    ("scripts", "expected"),
    [
        ({"test": "pnpm lint && vitest --typecheck --coverage", "lint": "eslint ."}, "vitest run"),
        ({"test": "nyc --reporter=text mocha -R dot --bail -r setup 'test/**/*.js'"}, "mocha -r setup 'test/**/*.js'"),
        ({"test": "cross-env TZ=UTC npm run unit -- -i", "unit": "jest"}, "TZ=UTC jest --coverage=false -i"),
        ({"test": "run-s test:*", "test:a": "c8 tape a.js", "test:b": "xo && ava"}, "tape a.js; ava --tap"),
        ({"test": "node --test --test-reporter=spec a/*.js && tsc"}, "node --test a/*.js"),
        ({"test": "tsx --test a.ts"}, "node --import tsx --test a.ts"),
        ({"test": "node --no-warnings node_modules/jest/bin/jest.js"}, "node --no-warnings jest --coverage=false"),
        ({"test": "tap --100", "posttest": "eslint ."}, "tap --reporter=tap --no-coverage"),
        ({"test": "npm run test", "test:unit": "mocha"}, "mocha"),
        ({"test": "cd a && mocha"}, "npm test"),
        ({"test": "node run.js"}, "npm test"),
        ({}, "node --test"),
    ],
)
def test_a_node_command_keeps_only_the_runner_and_its_arguments(scripts, expected):
    assert node_command({"package.json": {"scripts": scripts}}) == expected


BUILT = {
    "package.json": {
        "main": "./dist/index.js",
        "scripts": {"test": "node --test", "build": "node build.js && npm run build:types", "build:types": "tsc"},
    },
    "build.js": "",
    "test/a.js": "require('..')",
}


def test_the_verifier_builds_what_the_tests_import_and_the_image_does_not():
    command = node_command(BUILT)
    assert command == "rm -rf dist; node build.js; node --test"
    assert "build.js" in node.TOOLCHAIN.runner_files(encoded(BUILT))
    assert node.TOOLCHAIN.install_steps(encoded(BUILT), command) == []
    assert node_command(BUILT | {"dist/index.js": ""}) == "node --test"


def test_node_tools_are_installed_only_if_the_tests_use_them():
    files = {"package.json": {"devDependencies": {"mocha": "1", "eslint": "1", "prettier": "1"}}}
    files["test/a.js"] = "import 'prettier/standalone'"
    (step,) = node.TOOLCHAIN.install_steps(encoded(files), "npx mocha")
    assert "npm pkg delete 'devDependencies[eslint]' &&" in step
    assert "pkg delete" not in node.TOOLCHAIN.install_steps(encoded(files), "npm test")[0]
    assert node.TOOLCHAIN.install_steps(encoded(files), "node --test")
    assert not node.TOOLCHAIN.install_steps(encoded(files | {"test/a.js": ""}), "node --test")


def test_python_tools_are_installed_only_if_the_tests_use_them():
    files = {"requirements-dev.txt": "pytest\nhatch\nbuild\nsphinx", "tests/test_a.py": "import sphinx.ext"}
    assert PythonRequirements(encoded(files)).for_tests() == ["pytest", "sphinx"]


def test_php_tools_are_not_fetched_and_a_list_of_classes_is_never_stale():
    manifest = {"require-dev": {"phpunit/phpunit": "^9", "friendsofphp/php-cs-fixer": "^3"}}
    files = encoded({"composer.json": manifest | {"autoload": {"classmap": ["src"]}}, "tests/ATest.php": ""})
    command = php.TOOLCHAIN.guess_test_command(files)
    assert command == "vendor/bin/phpunit --no-coverage tests"
    assert php.TOOLCHAIN.before_tests(files, command).startswith("composer dump-autoload")
    (step,) = php.TOOLCHAIN.install_steps(files, command)
    assert step.startswith("if command -v phpunit;") and "--no-scripts friendsofphp/php-cs-fixer &&" in step


def test_an_autoloader_with_no_class_map_is_written_again_only_for_a_changed_manifest(tmp_path):
    manifest = {"require-dev": {"phpunit/phpunit": "^9"}, "autoload": {"psr-4": {"Shop\\": "src"}}}
    command = verbose_command("./my-own/phpunit", {"composer.json": File(json.dumps(manifest).encode())})
    write_files(tmp_path, {"composer.json": "{}", "bin/composer": "#!/bin/sh\necho written\n"})
    (tmp_path / "bin/composer").chmod(0o755)

    def output(before):
        variables = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin"}
        return subprocess.run(
            ["sh", "-c", f"{before}; {command}"], cwd=tmp_path, env=variables, capture_output=True
        ).stdout

    assert output("true") == b"written\n"
    assert output(f"git init -q && git add -A && {GIT} commit -qm Start") == b""
    assert output("echo >> composer.json") == b"written\n"


def test_gos_cache_of_the_code_is_not_made_before_the_code_is_there(tmp_path):
    step = go.TOOLCHAIN.install_steps(encoded({"go.mod": ""}), "go test ./...")[-1]
    assert subprocess.run(["sh", "-c", step], cwd=tmp_path, env={"PATH": "/usr/bin:/bin"}, check=False).returncode


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cargo", path="/usr/local/bin:/usr/bin"), reason="needs cargo")
def test_rusts_cache_does_not_hide_a_change_with_an_old_date(tmp_path):
    files = {
        "Cargo.toml": '[package]\nname = "my-shop"\nversion = "0.1.0"\n',
        "src/lib.rs": "pub fn one() -> u8 { 1 }",
        "tests/a.rs": "extern crate my_shop;\n#[test] fn is_one() { assert_eq!(my_shop::one(), 1) }",
    }
    folder = write_files(tmp_path / "app", files)
    steps = rust.TOOLCHAIN.install_steps(encoded(files), "cargo test")
    change = "sed -i s/1/2/ src/lib.rs && touch -d 2001-01-01 src/lib.rs"
    script = " && ".join([*steps, change, rust.TOOLCHAIN.grading_command("cargo test", encoded(files))])
    script = script.replace("/var/cache", str(tmp_path))
    env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": str(tmp_path)}
    result = subprocess.run(["sh", "-c", script], cwd=folder, env=env, capture_output=True, text=True, check=False)
    assert "test is_one ... FAILED" in result.stdout


def python_setup(files):
    files = encoded(files)
    steps = [step for step in PYTHON.toolchain.package_steps(files, "true") if "apt-get" in step]
    return " ".join(steps), PYTHON.toolchain.environment(files).split()[2:]


def test_ci_gives_what_all_of_its_test_runs_on_linux_have():
    install = "sudo apt-get update && sudo apt-get install -y \\\n graphviz python3-shop lcov"
    base = {"env": {"MODE": "${{ matrix.mode }}"}, "strategy": {"matrix": {"mode": ["plain", "fast"]}}}
    jobs = [
        base | {"steps": [install, "pip install pytest", "TZ=UTC pytest"]},
        base | {"steps": [f"{install} gdal-bin", {"run": "pytest", "env": {"TZ": "UTC", "BACKEND": "other"}}]},
        {"steps": ["ruff check", "docker run other pytest"]},
        {"runs-on": "windows-latest", "steps": ["pytest"]},
    ]
    step, variables = python_setup(workflow(*jobs) | {"shop.py": "MODE, BACKEND"})
    assert "grep -xF -e graphviz)" in step and variables == ["MODE=plain", "TZ=UTC"]


def test_nothing_that_a_shell_or_a_toolchain_would_act_on_is_taken_from_ci():
    env = {"A": "$(id)", "B": "a\nRUN id", "C": "${{ secrets.C }}", "LD_PRELOAD": "a.so", "API_KEY": "k", "a b": "c"}
    job = {"env": env | {"UNUSED": "1"}, "steps": ["apt-get install $(id) `id` bash- ./a.deb", "pytest"]}
    assert python_setup(workflow(job) | {"shop.py": " ".join(env)}) == ("", [])
    assert node_command(workflow({"steps": ["mocha $(id)"]})) == "node --test"


@pytest.mark.parametrize("text", ["{", "a", "jobs: [1]", "jobs: {a: {steps: [1, {run: [], env: 2}]}}", "[" * 1000])
def test_a_malformed_workflow_is_ignored(text):
    assert python_setup({".github/workflows/ci.yml": text}) == ("", [])


def test_ci_gives_the_command_where_there_is_no_other_guess():
    assert node_command(workflow({"steps": ["npx mocha --recursive spec"]})) == "mocha --recursive spec"
    files = workflow({"steps": ["phpunit -c ci/tests.xml --coverage-text"]}) | {"ci/tests.xml": ""}
    assert php.TOOLCHAIN.guess_test_command(encoded(files)).endswith("--no-coverage --configuration ci/tests.xml")
    files = workflow({"steps": ["coverage run site/manage.py test"]}) | {"site/manage.py": ""}
    assert PYTHON.toolchain.guess_test_command(encoded(files)) == "python3 site/manage.py test site"


def test_a_date_limits_pip_and_npm_and_does_not_stay_in_the_image():
    date = datetime(2021, 3, 4, 1, tzinfo=timezone(timedelta(hours=2)))
    assert lines_as_of("typescript", date) == ["ARG npm_config_before=2021-03-03T23:00:00Z"]
    install, argument, _ = lines_as_of("python", date)
    assert "pytest==7.4.4" in install and argument == "ARG PIP_UPLOADED_PRIOR_TO=2021-03-03T23:00:00Z"
    assert lines_as_of("go", datetime.now(UTC)) == []
