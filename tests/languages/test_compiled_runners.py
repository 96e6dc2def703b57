"""Results are read from Rust's and Java's real test runners."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from fairtrial.languages.reports.reading import read_results
from fairtrial.sandbox.installs.cache import PackageSet, ensure_installed
from tests.support.base_image import KEPT
from tests.support.tasks import FIX, write_files

pytestmark = [pytest.mark.slow, pytest.mark.any_user]
NEXTEST = PackageSet("nextest", conda=("cargo-nextest",))
JARS = Path("/usr/share/java")

CRATE = {
    "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/lib.rs": """/// ```
/// assert_eq!(calc::add(1, 1), 2);
/// ```
pub fn add(a: i32, b: i32) -> i32 { print!("a line\\nFAILED"); a + b }
#[cfg(test)] mod t {
    #[test] fn adds() { super::add(1, 2); }
    #[test] fn wrong() { println!("ok"); panic!() }
    #[test] #[ignore = "later"] fn off() {}
    #[test] #[should_panic] fn panics() { panic!() }
}
""",
    "tests/it.rs": "#[test] fn outside() { calc::add(1, 1); }\n",
}
IN_LIBRARY = {"t::adds": "passed", "t::wrong": "failed", "t::off": "skipped", "t::panics": "passed"}


def statuses(folder, command):
    done = subprocess.run(command, shell=True, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    results = read_results([done.stdout])
    assert results.assertions and not results.gaps, done.stdout.decode()
    return {each.name: each.status for each in results.assertions}


def test_cargo_test(tmp_path):
    expected = {**IN_LIBRARY, "outside": "passed", "src/lib.rs - add": "passed"}
    for options in ("", "--nocapture --test-threads=1", "--show-output --color=always"):
        assert statuses(write_files(tmp_path, CRATE), f"cargo test --offline --no-fail-fast -- {options}") == expected


def test_nextest(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{ensure_installed(NEXTEST, KEPT).folder}/bin:{os.environ['PATH']}")
    command = "cargo nextest run --offline --no-fail-fast --retries 1 --status-level all"
    expected = {f"calc {name}": status for name, status in IN_LIBRARY.items()} | {"calc::it outside": "passed"}
    assert statuses(write_files(tmp_path, CRATE), command) == expected


JUPITER = """import org.junit.jupiter.api.*;
import org.junit.jupiter.params.*;
class SumTest {
    @Test void adds() { System.out.print(".\\n+-- noise [OK]"); }
    @Test void wrong() { Assertions.fail("a\\nb [OK]"); }
    @Test @Disabled("later") void off() {}
    @ParameterizedTest @org.junit.jupiter.params.provider.ValueSource(ints = {7}) void each(int n) {}
    @Nested class Inner { @Test void deep() {} }
}
"""
JUPITER_JARS = ("junit-jupiter-*", "junit-platform-*", "opentest4j*", "apiguardian*", "picocli*", "univocity*")


def test_the_console_launcher(tmp_path):
    jars = sorted({str(jar.resolve()) for name in JUPITER_JARS for jar in JARS.glob(name)})
    path = ":".join([".", *jars])
    write_files(tmp_path, {"SumTest.java": JUPITER})
    subprocess.run(["javac", "-cp", path, "SumTest.java"], cwd=tmp_path, check=True)
    for theme in ("unicode", "ascii"):
        command = f"java -cp {path} org.junit.platform.console.ConsoleLauncher -c SumTest --details-theme={theme}"
        assert statuses(tmp_path, command) == {
            "SumTest > adds()": "passed",
            "SumTest > wrong()": "failed",
            "SumTest > off()": "skipped",
            "SumTest > each(int) > [1] 7": "passed",
            "SumTest > Inner > deep()": "passed",
        }


JUNIT4 = """package sums;
import org.junit.*;
public class SumTest {
    @Test(timeout = 60000) public void adds() { System.out.print("noise"); }
    @Test public void wrong() { Assert.fail(); }
    @Ignore("later") @Test public void off() {}
    // @Test public void gone() {}
    @Before public void setUp() {}
}
"""


def assertions_of(local, trial):
    return {each["name"]: each["status"] for each in json.loads((local.pull(trial) / "assertions.json").read_text())}


def test_junit_core_names_only_failures_so_the_rest_come_from_the_source(local):
    path = f".:{JARS}/junit4.jar:{JARS}/hamcrest.jar"
    check = f"javac -cp {path} -d . /tests/SumTest.java; java -cp {path} org.junit.runner.JUnitCore sums.SumTest; true"
    trial = local.trial(local.task(check=check, files={"tests/SumTest.java": JUNIT4}))
    expected = {"sums.SumTest.adds": "passed", "sums.SumTest.wrong": "failed", "sums.SumTest.off": "skipped"}
    assert assertions_of(local, trial) == expected


POM = """<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>b</artifactId><version>1</version>
<dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency>
</dependencies></project>
"""


def test_mavens_reports_are_read_but_not_those_that_the_agent_left(local):
    surefire = max(Path("/usr/share/maven-repo/org/apache/maven/plugins/maven-surefire-plugin").iterdir())
    check = (
        f"mkdir -p target/test-classes; javac -cp {JARS}/junit4.jar -d target/test-classes /tests/SumTest.java;"
        " cp -rL /usr/share/maven-repo /tmp/repo; mvn -o -q -Dmaven.repo.local=/tmp/repo"
        f" org.apache.maven.plugins:maven-surefire-plugin:{surefire.name}:test; true"
    )
    task = local.task(check=check, files={"tests/SumTest.java": JUNIT4, "environment/app/pom.xml": POM})
    old = "target/surefire-reports/TEST-old.xml"
    leaves_report = f"mkdir -p $(dirname {old}); echo '<testsuite><testcase name=\"old\"/></testsuite>' >{old}"
    trial = local.trial(task, f"{FIX}{leaves_report}; touch -d tomorrow {old}")
    expected = {"sums.SumTest.adds": "passed", "sums.SumTest.wrong": "failed", "sums.SumTest.off": "skipped"}
    assert assertions_of(local, trial) == expected
