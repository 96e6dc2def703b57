"""Seeded test suites whose results are known, written for each real runner."""

import json
import random
from dataclasses import dataclass

TITLES = ["a b", "a c", "x - y", "1.5 / 2", "ok 3", "PASSED", "[z]", "é ✓", "a::b", "# 1", "it's (5)"]
NOISE = ["", "", "debug", "a line\n", "{\n  a: 1,\n  b: [\n    2\n  ]\n}\n", "ok\n", "Error: x\n    at f (a.js:1)\n"]


@dataclass
class Case:
    suite: str
    name: str
    title: str
    status: str
    noise: str


def cases(seed, statuses=("passed", "failed", "skipped")):
    chance = random.Random(seed)
    kinds = [*statuses, *chance.choices(statuses, k=len(TITLES) - len(statuses))]
    titles = chance.sample(TITLES, len(TITLES))
    return [
        Case("First" if n < 5 else "Second", f"case{chr(97 + n)}", title, kind, chance.choice(NOISE))
        for n, (title, kind) in enumerate(zip(titles, chance.sample(kinds, len(kinds)), strict=True))
    ]


def by_suite(all_cases, opening, each, closing=""):
    suites = dict.fromkeys(case.suite for case in all_cases)
    return "".join(
        opening.replace("SUITE", suite) + "".join(each(c) for c in all_cases if c.suite == suite) + closing
        for suite in suites
    )


def literal(text):
    return json.dumps(text, ensure_ascii=False)


def for_pytest(all_cases):
    bodies = {"passed": "pass", "failed": "assert 0, 'a] - b'", "skipped": "pytest.skip('no')"}
    bodies["xfailed"] = "pytest.xfail('known')"
    return "import pytest\n" + by_suite(
        all_cases,
        "class TestSUITE:\n",
        lambda c: (
            f"  @pytest.mark.parametrize('x', [{literal(c.title)}])\n"
            f"  def test_{c.name}(self, x): print({c.noise!r}, end=''); {bodies[c.status]}\n"
        ),
    )


def for_unittest(all_cases):
    bodies = {"passed": "pass", "skipped": "self.skipTest('no')"}
    return "import unittest\n" + by_suite(
        all_cases,
        "class SUITE(unittest.TestCase):\n",
        lambda c: (
            "  @unittest.expectedFailure\n"
            * (c.status == "xfailed")
            + f"  def test_{c.name}(self):\n    {c.title * ('a' in c.title)!r}\n"
            f"    print({c.noise!r}, end='', flush=True); {bodies.get(c.status, 'self.fail()')}\n"
        ),
    )


def for_javascript(all_cases):
    return by_suite(
        all_cases,
        "describe('SUITE', () => {\n",
        lambda c: (
            f"it{'.skip' * (c.status == 'skipped')}({literal(f'{c.name} {c.title}')}, () => {{"
            f" process.stdout.write({literal(c.noise)}); {'throw new Error();' * (c.status == 'failed')} }});\n"
        ),
        "});\n",
    )


def for_node(all_cases):
    return "const {describe, it} = require('node:test');\n" + for_javascript(all_cases)


def for_phpunit(all_cases):
    bodies = {"passed": "assertTrue(true)", "failed": "fail()", "skipped": "markTestSkipped()"}
    methods = (
        f"function test{c.name}() {{ echo {literal(c.noise)}; $this->{bodies[c.status]}; }}\n" for c in all_cases
    )
    return f"<?php class SomeTest extends PHPUnit\\Framework\\TestCase {{\n{''.join(methods)}}}\n"


def for_go(all_cases):
    bodies = {"passed": "", "failed": "t.Fail()", "skipped": "t.Skip()"}
    tests = (
        f"func Test_{c.name}(t *testing.T) {{ fmt.Print({literal(c.noise)}); {bodies[c.status]} }}\n" for c in all_cases
    )
    return 'package some\nimport ("fmt"; "testing")\n' + "".join(tests)
