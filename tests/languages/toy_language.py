"""A language from another package. Its runner, `toytest`, prints "[good] NAME" or "[bad] NAME" for each test."""

import re

from fairtrial.languages.base import AuditPatterns, Language, ProjectLayout, TestRunner


def read_toytest(lines):
    matches = filter(None, (re.fullmatch(r"\[(good|bad)\] (.+)", line) for line in lines))
    return [(match[2], "passed" if match[1] == "good" else "failed") for match in matches]


TOY = Language(
    name="toy",
    suffixes=(".toy",),
    runners=(TestRunner(name="toytest", read_output=read_toytest),),
    layout=ProjectLayout(hooks=r"toytest\.hook"),
    audit=AuditPatterns(runner_detection="TOYTEST_RUNNING"),
)
