"""Java, with JUnit. Its images and build tools also serve the other languages of the JVM."""

from fairtrial.languages.assertions.java import find_assertions
from fairtrial.languages.base import Grammar, InstallLocations, Language, ProjectLayout
from fairtrial.languages.reports.junit import CONSOLE_LAUNCHER, GRADLE, JUNIT_CORE, MAVEN

JAVA = Language(
    name="java",
    title="Java",
    suffixes=(".java",),
    comment="//",
    grammar=Grammar(
        loader="tree_sitter_java:language",
        functions=("method_declaration",),
        names=("identifier", "type_identifier"),
        strings=("string_fragment", "multiline_string_fragment"),
        numbers=("decimal_integer_literal",),
        swappable=("true", "false"),
        blocks=("block", "constructor_body"),
        unrelated_error='throw new RuntimeException("unrelated") {};',
        early_return=None,
    ),
    find_assertions=find_assertions,
    runners=(CONSOLE_LAUNCHER, JUNIT_CORE, MAVEN, GRADLE),
    layout=ProjectLayout(
        compiled_sources=(".java",),
        test_files=r"[^/]*Tests?\.java",
        collected_files=r"(Test([A-Z\d_][^/]*)?|[^/]*TestCase)\.java",
        compiled_suffixes=(".class",),
    ),
    installation=InstallLocations(
        images={
            "amazoncorretto": "java",
            "eclipse-temurin": "java",
            "openjdk": "java",
            "gradle": "gradle",
            "maven": "mvn",
        },
        etc_files=("java*", "maven"),
        home_packages=r"\.(m2|gradle|ivy2|sdkman)",
    ),
)
