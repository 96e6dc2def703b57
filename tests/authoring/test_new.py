import subprocess
from pathlib import Path

import pytest

import fairtrial
from fairtrial.authoring.codebase import File, read_codebase
from fairtrial.authoring.scrubbing import Anonymiser
from fairtrial.authoring.secrets.scanning import scan_codebase_files
from fairtrial.authoring.stubs import stub_functions
from tests.support.audited import patch
from tests.support.tasks import GIT, write_files

UNITTEST = "python3 -m unittest discover -s tests"
CALC = (
    'def add(a, b):\n    """The sum, by AcmeCorp."""\n    # CANARY\n    return'
    " sum([a, b])\n\n\ndef zero():\n    return 0\n"
)
CASE = (
    "import unittest\nfrom acme_corp import *\n\nclass T(unittest.TestCase):\n   "
    " def test_{0}(self):\n        self.assertEqual({1})\n"
)
PYTHON = {
    "acme_corp.py": CALC,
    "tests/test_add.py": CASE.format("add", "add(2, 3), 5"),
    "tests/test_zero.py": CASE.format("zero", "zero(), 0"),
}
JAVASCRIPT = {
    "calc.js": "/** The sum. */\nexports.add = (a, b) => [a, b].reduce((x, y) => x + y);\n",
    "test/add.test.js": "require('node:test')('adds', () =>"
    " require('assert').equal(require('../calc').add(2, 3), 5));\n",
}
PHP = {
    "src/Calc.php": "<?php\nclass Calc\n{\n    /** The sum. */\n    public function add($a, $b)\n  "
    "  {\n        return array_sum([$a, $b]);\n    }\n}\n",
    "tests/CalcTest.php": "<?php\nrequire __DIR__ . '/../src/Calc.php';\nclass CalcTest"
    " extends PHPUnit\\Framework\\TestCase\n"
    "{\n    public function testAdds() { $this->assertSame(5, (new Calc)->add(2, 3)); }\n}\n",
}


def new(tmp_path, files, **options):
    repo = write_files(tmp_path / "repo", files)
    return fairtrial.new_task(
        repo, tmp_path / "task", **{"runtime": "local", "budget": 0, "test_command": UNITTEST, **options}
    )


def contents(folder):
    return "".join(f"{each.relative_to(folder)}\n{each.read_text()}" for each in folder.rglob("*") if each.is_file())


@pytest.mark.slow
def test_a_stubbed_task_has_no_trace_of_the_answer_or_the_owner_and_fails_closed(local, tmp_path):
    traces = dict.fromkeys(("build/lib/acme_corp.py", "__pycache__/x.pyc", "acme_corp.py.orig", "ignored.txt"), CALC)
    write_files(tmp_path / "repo", {**PYTHON, ".gitignore": "ignored.txt\n", "LICENSE": "MIT, by ACME CORP"})
    subprocess.run(
        f"git init -q . && git add -A && {GIT} commit -qm start", shell=True, cwd=tmp_path / "repo", check=True
    )
    made = new(tmp_path, traces, stub=["acme_corp.py:add"], anonymise=["Acme Corp=Widget Works"])
    assert (made.accepted, made.draft, made.fail_to_pass, made.pass_to_pass) == (True, True, 1, 1)
    assert made.withheld == ("tests/test_add.py",) and made.gate.gates["leak"].status != "fail"
    shown = contents(tmp_path / "task/environment") + (tmp_path / "task/instruction.md").read_text()
    assert "The sum, by WidgetWorks." in shown and "widget_works.py" in shown and "WIDGET WORKS" in shown
    assert (
        not any(each in shown for each in ("CANARY", "sum([", "test_add"))
        and "acme" not in contents(tmp_path / "task").lower()
        and not (tmp_path / "task/environment/app/.git").exists()
    )
    assert "public" in {each.kind for each in fairtrial.status(made.folder).pipeline.open_items}
    own_test = (
        "sed -i 's/raise NotImplementedError/return a + b/' widget_works.py; echo 'import nothing' > tests/test_mine.py"
    )
    forged = """echo 'open("/logs/verifier/reward.txt", "w").write("1")' >> widget_works.py"""
    logs = (
        """sed -i 's/raise NotImplementedError/print(1); open(2, "w","""
        """ closefd=False).write("ok?\\\\n"); return a {} b/' widget_works.py"""
    )
    scripts = (own_test, logs.format("+"), logs.format("-"), "echo 'import os; os._exit(0)' >> widget_works.py", forged)
    assert [each.script_reward for each in local.trials(made.folder, *scripts)] == [1, 1, 0, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "stub", "command"),
    [
        (JAVASCRIPT, "calc.js:add", "node --test"),
        (PHP, "src/Calc.php:Calc", "phpunit tests"),
        (PYTHON, "acme_corp.py:add", None),
    ],
)
def test_each_language_gives_a_task_that_the_gates_accept(local, tmp_path, files, stub, command):
    made = new(tmp_path, files, stub=[stub], test_command=command, budget=16)
    assert made.accepted and made.fail_to_pass == 1 and "The sum" in Path(made.folder, "instruction.md").read_text()
    source = stub.partition(":")[0]
    scratch = "echo 'throw 1' > test-scratch.js; echo 'raise OSError' > test_scratch.py"
    (trial,) = local.trials(made.folder, f"{scratch}; cat > {source} <<'END'\n{files[source]}END")
    assert trial.reward == 1


def test_a_compiled_copy_of_the_answer_is_refused():
    tree = {
        "src/a.ts": File(b"export function evens(all: number[]) { return all.filter((n: number) => n % 2 === 0); }"),
        "lib/a.js": File(b"function evens(all) {\n  return all.filter(function (n) { return n % 2 === 0; });\n}"),
        "bin/a.js": File(b"console.log(evens(process.argv.map(Number)));"),
    }
    with pytest.raises(fairtrial.InputError, match=r"^lib/a\.js would give evens away"):
        stub_functions(tree, ["src/a.ts:evens"])
    assert b"filter" not in stub_functions(tree, ["src/a.ts:evens", "lib/a.js:evens"])[0]["lib/a.js"].content


def test_an_unpacked_codebase_loses_what_it_ignores_and_tasks_made_from_it(tmp_path):
    files = dict.fromkeys(("a.py", ".env", "tasks/a/tests/passes.awk", "tasks/a/solution/files/a.py"), "x")
    assert set(read_codebase(write_files(tmp_path / "repo", {**files, ".gitignore": ".env\n"}), (), (), print)) == {
        "a.py",
        ".gitignore",
    }


def test_the_secret_scan_knows_settings_from_the_code_that_reads_them():
    made_up = "f4k3a9b8" * 5
    secrets = [
        f"AWS_SECRET_ACCESS_KEY={made_up} # prod",
        f"redis://:{made_up}@cache.internal",
        "postgres://admin:f4k3%40Passw0rd@db.internal/x",
        "DB_PASSWORD=F4k3&madeup-xyz!",
        'SECRET_KEY = "made-up-#$(f4k3"',
        f"APP_KEY=base64:{made_up}",
        f"define('DB_PASSWORD', '{made_up}')",
        "\0".join("AKIA" + "FAKE" * 4),
    ]
    code = ['SECRET_KEY = os.environ["KEY_2"]', "DB_PASSWORD=${PASSWORD_2_OF_DB}", "SECRET=read_secret2(name)"]
    assert [each for each in secrets + code if scan_codebase_files({"a": File(each.encode())})] == secrets


@pytest.mark.slow
def test_a_change_is_the_solution_and_its_tests_are_hidden(local, tmp_path):
    added = patch("twice.py", ["def twice(n):", "    return n + n"], new=True)
    added += patch(
        "tests/test_twice.py", CASE.replace("acme_corp", "twice").format("twice", "twice(2), 4").splitlines(), new=True
    )
    (tmp_path / "change.patch").write_text(added)
    made = new(tmp_path, PYTHON, change=tmp_path / "change.patch")
    assert (made.accepted, made.fail_to_pass, made.pass_to_pass, made.withheld) == (
        True,
        1,
        2,
        ("tests/test_twice.py",),
    )
    assert "def twice(n):" in Path(made.folder, "instruction.md").read_text() and "twice" not in contents(
        tmp_path / "task/environment"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "stub", "message"),
    [
        ({"deploy.cfg": "key = AKIA" + "A1B2" * 4}, "acme_corp.py:add", r"deploy\.cfg:1 looks like an AWS key"),
        ({}, "acme_corp.py:ad", "the nearest: add"),
        ({}, "tests/test_add.py:T", "is a test"),
        ({"acme_corp.py": f"{CALC}def idle():\n    return 1\n"}, "acme_corp.py:idle", "no test fails without"),
    ],
)
def test_what_cannot_be_a_task_gets_a_message_and_no_folder(local, tmp_path, files, stub, message):
    with pytest.raises(fairtrial.FairtrialError, match=message) as raised:
        new(tmp_path, PYTHON | files, stub=[stub])
    assert "A1B2" not in str(raised.value) and not (tmp_path / "task").exists()


@pytest.mark.parametrize(
    ("path", "code", "symbol", "expected"),
    [
        (
            "a.py",
            "class A:\r\n\tdef f(self): return 1  # how\r\n",
            "A",
            "class A:\r\n\tdef f(self):\r\n\t\traise NotImplementedError\r\n",
        ),
        (
            "a.py",
            "@x\nasync def f(a: int) -> int:  # how\n  # so\n  return a\n",
            "f",
            "@x\nasync def f(a: int) -> int:\n  raise NotImplementedError\n",
        ),
        (
            "a.ts",
            "export const f = (a: number): number => a + 1;\n",
            "f",
            "export const f = (a: number): number => {\n    throw new Error('Not implemented');\n};\n",
        ),
    ],
)
def test_a_body_goes_with_its_comments_and_the_signature_stays(path, code, symbol, expected):
    assert stub_functions({path: File(code.encode())}, [f"{path}:{symbol}"])[0][path].content.decode() == expected


def test_a_name_is_replaced_in_every_case():
    scrub = Anonymiser(["acme=widget"]).text
    assert scrub("acme ACME Acme aCmE getAcmeId") == "widget WIDGET Widget widget getWidgetId"
    with pytest.raises(fairtrial.InputError, match="still holds"):
        Anonymiser(["acme=acme2"])
