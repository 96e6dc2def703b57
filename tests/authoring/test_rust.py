"""Tasks that are made from Rust crates are sound, whether their tests are in `tests/` or in their source files."""

import shutil

import pytest

import fairtrial
from fairtrial.authoring import toolchains
from fairtrial.authoring.codebase import read_codebase
from fairtrial.authoring.test_files import find_test_files
from tests.authoring.test_codebases import dockerfile, rewards_of, tree_of
from tests.authoring.test_new import new
from tests.support.tasks import write_files

RUST = {
    "Cargo.toml": '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2018"\n',
    "src/lib.rs": "#![deny(warnings)]\n/// Twice as much.\npub fn double(n: u8) -> u8 {\n    n * 2\n}\n",
    "tests/double.rs": "#[test]\nfn doubles() {\n    assert_eq!(shop::double(2), 4);\n}\n",
}
INLINE = RUST["src/lib.rs"] + "#[test]\nfn works() {}\n"
needs_cargo = pytest.mark.skipif(not shutil.which("cargo", path="/usr/local/bin:/usr/bin"), reason="needs cargo")


@pytest.mark.parametrize(
    ("files", "command", "solution", "reason"),
    [
        ({"Cargo.toml": "", "src/lib.rs": INLINE}, "cargo test", {}, "no crate here has a test"),
        (RUST, "cargo test --doc", {}, "may run other tests"),
        (RUST, "make test", {}, "may run other tests"),
        (RUST, "cargo test", {"src/lib.rs": INLINE}, "adds a test to src/lib.rs"),
        (RUST | {"tests/a.rs": '#[path = "../src/lib.rs"] mod a;'}, "cargo test", {}, "compiles a source file"),
        (RUST | {"Cargo.toml": '[[test]]\npath = "src/lib.rs"'}, "cargo test", {}, "names src/lib.rs as a test"),
    ],
)
def test_a_test_that_cannot_be_moved_out_of_the_source_never_grades(files, command, solution, reason):
    with pytest.raises(fairtrial.FairtrialError, match=reason):
        dockerfile(files, "rust", command, solution)


def test_the_author_is_told_of_tests_inside_rust_source(tmp_path):
    warnings = []
    read_codebase(write_files(tmp_path, UNITS | {"src/a.rs": INLINE}), [], [], warnings.append)
    assert warnings[0].startswith("1 of the Rust tests will decide nothing")


def test_cargos_build_folder_is_left_out(tmp_path):
    files = RUST | {"target/debug/deps/shop.d": "", "a/target/doc/src/lib.rs.html": "", "src/target/mod.rs": ""}
    assert read_codebase(write_files(tmp_path, files), [], [], print).keys() == {*RUST, "src/target/mod.rs"}


@pytest.mark.slow
@needs_cargo
def test_a_rust_submission_cannot_choose_its_tests(local, tmp_path):
    made = new(tmp_path, RUST, stub=["src/lib.rs:double"], test_command=None)
    assert (made.accepted, made.fail_to_pass, made.withheld) == (True, 1, ("tests/double.rs",))
    right = "sed -i 's/todo!()/let unused = 1; n + n/' src/lib.rs; echo '#[test] fn mine() { panic!() }' >> src/lib.rs"
    rewrite = (
        """echo 'fn main() { std::fs::write("tests/double.rs", "#[test] fn doubles() {}").unwrap() }' > build.rs"""
    )
    redirect = r"""echo '#[test] fn doubles() {}' > a.rs; printf '[[test]]\nname="double"\npath="a.rs"' >> Cargo.toml"""
    assert rewards_of(local, made, right, f"{rewrite}; {redirect}") == [1, 0]


UNITS = {
    "Cargo.toml": RUST["Cargo.toml"],
    "src/lib.rs": """pub mod math;
#[macro_use]
#[cfg(test)]
mod macros {
    macro_rules! is_two { ($number:expr) => { assert_eq!($number, 2) } }
}
pub mod text;
#[cfg(test)]
use std::u8::MAX;
#[cfg(test)]
mod checks;

/// Only tests have this.
#[cfg(test)]
fn check_double(n: u8) { assert!(math::double(n) > n); }
""",
    "src/checks.rs": "mod more;\nfn two() -> u8 { crate::math::tests::two() }\n",
    "src/checks/more.rs": "#[test]\nfn shares_helpers() { is_two!(super::two()); assert!(crate::MAX > 0); }\n",
    "src/math.rs": """/// Twice as much.
pub fn double(n: u8) -> u8 {
    n * 2
}

#[derive(Debug)]
struct Private;

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    impl PartialEq for Private {
        fn eq(&self, _: &Self) -> bool { true }
    }

    pub(crate) fn two() -> u8 { 2 }

    #[test]
    fn sees_private_items() { assert_eq!(Private, Private); }

    #[test]
    fn doubles() {
        assert_eq!(double(21), 42);
    }

    #[test]
    fn grows() { crate::check_double(3); }
}
""",
    "src/text.rs": """pub fn length(text: &str) -> usize { text.len() }

#[cfg(all(test, unix))]
mod tests {
    #[test]
    fn has_macros() { is_two!(2); }
    #[test]
    fn keeps_spaces() { assert_eq!(super::length("a
    b"), super::length(include_str!("sample.txt"))); }
}
""",
    "src/sample.txt": "1234567",
}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_unit_tests_get_files_of_their_own(newline):
    tree = toolchains.with_tests_moved_out(tree_of({path: text.replace("\n", newline) for path, text in UNITS.items()}))
    declaration = '#[cfg(test)]\n#[path = "math.tests.rs"]\npub(crate) mod tests;\n'.replace("\n", newline)
    assert tree["src/math.rs"].content.endswith(declaration.encode())
    assert b"assert_eq!(double(21), 42);" in tree["src/math.tests.rs"].content
    assert find_test_files([tree], (), ()).modules == {
        f"src/{name}.rs" for name in ("checks", "checks/more", "lib.macros", "math.tests", "text.tests")
    }
    assert toolchains.with_tests_moved_out(tree) == tree


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("src/a.rs", "#[cfg(not(test))]\nmod tests { fn a() {} }"),
        ("src/a.rs", '#[cfg(any(test, feature = "b"))]\nmod tests { fn a() {} }'),
        ("src/a.rs", '#[cfg(all(feature = "test", unix))]\nmod tests { fn a() {} }'),
        ("src/a.rs", "#[cfg(test)]\nmod tests { mod more; }"),
        ("src/bin/a.rs", "#[cfg(test)]\nmod tests { fn a() {} }"),
    ],
)
def test_a_module_stays_where_it_is_if_the_product_may_need_it_or_it_would_not_compile(path, text):
    tree = tree_of({path: text})
    assert toolchains.with_tests_moved_out(tree) == tree


@pytest.mark.slow
@needs_cargo
def test_unit_tests_grade_a_task_whatever_the_submission_does_to_them(local, tmp_path):
    made = new(tmp_path, UNITS, stub=["src/math.rs:double"], test_command=None)
    assert (made.accepted, made.fail_to_pass, made.pass_to_pass) == (True, 2, 4)
    assert not any("42" in path.read_text() for path in (tmp_path / "task/environment/app").rglob("*.rs"))
    own_tests = """sed -i '/cfg(test)/,$d' src/math.rs
echo '#[cfg(test)] pub mod tests { pub fn two() -> u8 { 2 } #[test] fn doubles() { %s } }' >> src/math.rs
"""
    right = "sed -i 's/todo!()/n + n/' src/math.rs; mkdir tests; echo 'not Rust' > tests/a.rs;" + own_tests % "panic!()"
    right += "sed -i '/^use std/s/$/\\n#[test] fn mine() { panic!() }/; /^fn check_double/s/>/</' src/lib.rs"
    rewritten = "echo 'pub fn two() -> u8 { 2 } #[test] fn doubles() {}' > src/math.tests.rs"
    assert rewards_of(local, made, right, own_tests % "", rewritten) == [1, 0, 0]


@pytest.mark.slow
@needs_cargo
def test_the_challenge_catches_an_emptied_assertion_macro_without_a_value_to_alter(local, tmp_path):
    tests = "#[cfg(test)]\nmod tests {\n    #[test]\n    fn zero() { assert_eq!(super::double(0), u8::MIN); }\n}\n"
    files = {"Cargo.toml": RUST["Cargo.toml"], "src/lib.rs": RUST["src/lib.rs"] + tests}
    made = new(tmp_path, files, stub=["src/lib.rs:double"], test_command=None)
    emptied = local.script("sed -i '2i macro_rules! assert_eq { ($($any:tt)*) => {} }' src/lib.rs")
    (trial,) = local.run(made.folder, agent=emptied).trials
    assert (trial.reward, trial.script_reward, trial.challenge.status) == (0, 1, "failed")


@pytest.mark.slow
@needs_cargo
def test_a_change_may_add_unit_tests_to_a_new_source_file(tmp_path):
    source = (
        "+pub fn half(n: u8) -> u8 { n / 2 }\n+#[cfg(test)]\n"
        "+mod tests { #[test] fn halves() { assert_eq!(super::half(8), 4); } }\n"
    )
    patch = tmp_path / "change.patch"
    patch.write_text(
        f"--- /dev/null\n+++ b/src/parts.rs\n@@ -0,0 +1,3 @@\n{source}"
        "--- a/src/lib.rs\n+++ b/src/lib.rs\n@@ -1,2 +1,3 @@\n pub mod math;\n+pub mod parts;\n #[macro_use]\n"
    )
    made = new(tmp_path, UNITS, change=patch, test_command="cargo test --lib")
    assert (made.accepted, made.fail_to_pass, made.pass_to_pass) == (True, 1, 6)
    assert made.withheld == ("src/parts.tests.rs",)
