import shutil
import subprocess

import pytest

from fairtrial.gates.on_load import on_load
from fairtrial.languages.source.disclosure import Disclosure
from fairtrial.languages.source.mutations import mutants
from fairtrial.languages.source.revision import FileRevision
from fairtrial.languages.source.syntax import ParsedSource
from fairtrial.languages.source.vocabulary import defined_names
from tests.support.graders import GRADERS


def revision(path, before, after):
    return FileRevision(path, before and before.encode(), after.encode())


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        ("a.py", 'def f():\n    """Old."""\n    return 1\n', 'def f():\n    # New.\n    return  1\n"""More."""\n'),
        ("a.js", "f(1);\n", "/* Why. */\nf(\n  1\n);\n"),
        ("a.c", "f(1);\n", "// Why.\n  f(1);\r\n"),
        ("a.rs", "fn f() { g(1); }\n", "/// Why.\nfn f() {\n  /* How. */ g(1);\n}\n"),
        ("A.java", "class A { int a = 1; }\n", "/** Why. */\nclass A {\n  int a = 1; // How.\n}\n"),
    ],
)
def test_remarks_and_layout_are_no_hunk(path, before, after):
    assert revision(path, before, after).without_each_hunk() == []


def test_indentation_is_a_hunk_in_python():
    assert len(revision("a.py", "if a:\n    b()\nc()\n", "if a:\n    b()\n    c()\n").without_each_hunk()) == 1


def test_a_new_file_is_taken_a_function_at_a_time():
    variants = revision(
        "a.ts", None, "export class A { f() { g(); } }\nexport const g = (): number => 1;\n"
    ).without_each_hunk()
    assert [each.title for each in variants] == ["without its body for `A.f`", "without its body for `g`"]


@pytest.mark.parametrize("grader", GRADERS.values(), ids=GRADERS)
def test_every_variant_still_parses(grader):
    change = revision(grader.name, grader.starter, grader.solution)
    texts = [each.content for each in (*change.without_each_hunk(), *mutants(change))]
    texts += on_load(change, lambda syntax: syntax.print_text('a "b" $c\n')).values()
    assert len(texts) > 5 and not any(ParsedSource.of(grader.name, each).root.has_error for each in texts)
    assert dict(defined_names(change))[b"doubled"] is True


def test_a_probe_of_a_new_module_has_its_exports_and_none_of_its_code():
    (text,) = on_load(
        revision("a.mjs", None, "export function f() { return 42; }\nexport { g as h };"),
        lambda syntax: syntax.exit_zero,
    ).values()
    assert b"export const f " in text and b"export const h " in text and b"42" not in text


def test_a_rust_pattern_is_not_negated():
    change = revision("a.rs", None, "fn f() { if let Some(x) = g() { h(x); } if ready { h(a); } }")
    assert [mutant.title for mutant in mutants(change)] == ["with `!(ready)` for `ready` at line 1"]
    assert dict(defined_names(change)) == {b"f": False}


EMPTIED = {
    "go": (
        "a.go",
        'package main\nimport ("errors"; "fmt"; "strings")\n'
        'func f() (a, b int, e error) { return 1, 2, errors.New("x") }\n'
        'func g() string { return strings.ToLower("A") }\nfunc h() { panic(1) }\n'
        "func main() { h(); a, b, e := f(); fmt.Print(a, b, e == nil, len(g())) }\n",
        "go run a.go",
        "0 0 true 0",
    ),
    "rustc": (
        "a.rs",
        "fn f() -> Result<u8, String> { Ok(1) }\nfn g() -> Vec<u8> { vec![1] }\nfn h() { panic!() }\n"
        'fn main() { h(); print!("{:?} {:?}", f(), g()) }\n',
        "rustc a.rs && ./a",
        "Ok(0) []",
    ),
    "php": (
        "a.php",
        "<?php function f(): int { return 1; } function g(): ?string { return 'a'; } function h(): void { exit; }\n"
        "h(); echo json_encode([f(), g()]);",
        "php a.php",
        "[0,null]",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("program", EMPTIED)
def test_a_function_that_does_nothing_still_compiles_and_runs(tmp_path, program):
    path, code, command, output = EMPTIED[program]
    env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": str(tmp_path)}
    if not shutil.which(program, path=env["PATH"]):
        pytest.skip(f"needs {program}")
    source = ParsedSource.of(path, code.encode())
    (tmp_path / path).write_bytes(source.edited(source.doing_nothing(source.functions[name]) for name in "fgh"))
    result = subprocess.run(["sh", "-c", command], cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
    assert result.stdout == output, result.stderr


def test_a_call_that_only_hidden_tests_mock_is_disclosed():
    change = FileRevision("a.py", b"", b"def make(path):\n    path.mkdir()\n    os.chdir(path)\n    os.sync()\n")
    shown = b"monkeypatch.setattr(os, 'sync', print)"
    tests = shown + b"; patch('pathlib.Path.mkdir'); patch.object(os, 'chdir'); patch('os.remove')"
    assert Disclosure([change], tests, shown).mocked_calls() == [b"os.chdir", b"pathlib.Path.mkdir"]
