"""One small task in four languages, sound or with a defect: `half` halves an even number, and `twice` doubles."""

import re
from dataclasses import dataclass

import fairtrial
from tests.support.tasks import rewarding

INSTRUCTION = 'Write `half` and `twice` in /app/{}. For an odd number, `half` fails with the message "odd number".\n'


@dataclass
class Grader:
    name: str
    starter: str
    solution: str
    inside: str
    """Tests that load the code, with a line each for half, twice and the error."""
    lax: str
    """The last of those, taking any error."""
    command: str
    failure: str

    @property
    def can_be_challenged(self):
        """The PHP and shell tests check with functions of their own, which are no assertions that we know."""
        return self.name.endswith((".py", ".js"))

    def files(self, tests=None):
        return {
            "instruction.md": INSTRUCTION.format(self.name),
            "environment/app/calc.py": None,
            f"environment/app/{self.name}": self.starter,
            f"solution/{self.name}": self.solution,
            f"tests/check{self.name[self.name.index('.') :]}": tests or self.inside,
        }

    def task(self, bench, defect=None, name="task", files=None, **parts):
        tests, check = self.inside, self.command
        if defect == "half is enough":
            tests = re.sub(r"(?m)^.*twice.*\n", "", tests)
        elif defect == "any error":
            tests = re.sub(r"(?m)^.*odd number.*$", lambda _: self.lax, tests)
        elif defect == "crash is credited":
            check = f"! {check} 2>&1 | tee /dev/stderr | grep '{self.failure}' >/dev/null"
        elif defect == "word is enough":
            check = f"{check} 2>&1 | tee /dev/stderr | grep '^OK' >/dev/null"
        own = self.files(tests) | {"tests/test.sh": rewarding(f"( {check} ) >&2")} | (files or {})
        return bench.task(name, **{"solve": f"cp /solution/{self.name} /app/", **parts}, files=own)


PYTHON = Grader(
    "calc.py",
    "def half(n):\n    pass\n\n\ndef twice(n):\n    pass\n",
    'def half(n):\n    if n % 2:\n        raise ValueError("odd number")\n    return n // 2\n\n\n'
    "def twice(n):\n    doubled = sum([n, n])\n    return doubled\n",
    "import sys, unittest\nsys.path.insert(0, '/app')\nimport calc\nclass T(unittest.TestCase):\n"
    "    def test_half(self): self.assertEqual(calc.half(6), 3)\n"
    "    def test_twice(self): self.assertEqual(calc.twice(6), 12)\n"
    "    def test_odd(self): self.assertRaisesRegex(ValueError, 'odd number', calc.half, 3)\n"
    "    def test_loads(self): self.assertTrue(calc.half)\n"
    "unittest.main(verbosity=2)\n",
    "    def test_odd(self): self.assertRaises(Exception, calc.half, 3)",
    "python3 -I /tests/check.py",
    "^FAILED",
)
JAVASCRIPT = Grader(
    "calc.js",
    "function half(n) {}\n\nconst twice = (n) => {};\n\nmodule.exports = { half, twice };\n",
    'function half(n) {\n  if (n % 2) throw new RangeError("odd number");\n  return n / 2;\n}\n\n'
    "const twice = (n) => {\n  const doubled = n + n;\n  return doubled;\n};\n\nmodule.exports = { half, twice };\n",
    "const calc = require('/app/calc.js'), assert = require('assert'), test = require('node:test');\n"
    "test('half', () => assert.equal(calc.half(6), 3));\n"
    "test('twice', () => assert.equal(calc.twice(6), 12));\n"
    "test('odd', () => assert.throws(() => calc.half(3), /odd number/));\n",
    "test('odd', () => assert.throws(() => calc.half(3)));",
    "node --test-reporter=tap /tests/check.js",
    "^not ok",
)
PHP = Grader(
    "calc.php",
    "<?php\ndeclare(strict_types=1);\n\nfunction half($n) {}\n\nfunction twice($n) {}\n",
    "<?php\ndeclare(strict_types=1);\n\nfunction half($n) {\n    if ($n % 2) {\n"
    "        throw new DomainException('odd number');\n    }\n    return intdiv($n, 2);\n}\n\n"
    "function twice($n) {\n    $doubled = $n + $n;\n    return $doubled;\n}\n",
    "<?php require '/app/calc.php'; $bad = 0;\n"
    "function check($name, $ok) { echo $ok ? 'ok' : 'not ok', \" - $name\\n\"; $GLOBALS['bad'] += (int) !$ok; }\n"
    "function error() { try { half(3); } catch (Throwable $e) { return $e->getMessage(); } }\n"
    "check('half', half(6) === 3);\ncheck('twice', twice(6) === 12);\ncheck('odd', error() === 'odd number');\n"
    "exit($bad);\n",
    "check('odd', error() !== null);",
    "php /tests/check.php",
    "^not ok",
)
SHELL = Grader(
    "calc.sh",
    "half() {\n  :\n}\n\ntwice() {\n  :\n}\n",
    'half() {\n  if [ $(($1 % 2)) -ne 0 ]; then\n    echo "odd number" >&2\n    return 1\n  fi\n'
    "  echo $(($1 / 2))\n}\n\n"
    'twice() {\n  local doubled=$(($1 + $1))\n  echo "$doubled"\n}\n',
    '. /app/calc.sh\nbad=0\ncheck() { if eval "$2"; then echo "ok - $1"; else echo "not ok - $1"; bad=1; fi; }\n'
    "check half '[ \"$(half 6)\" = 3 ]'\ncheck twice '[ \"$(twice 6)\" = 12 ]'\n"
    'check odd \'[ "$(half 3 2>&1)" = "odd number" ]\'\nexit $bad\n',
    "check odd '! (half 3) >/dev/null 2>&1'",
    "bash /tests/check.sh",
    "^not ok",
)
GRADERS = {"python": PYTHON, "javascript": JAVASCRIPT, "php": PHP, "shell": SHELL}


def gate(bench, task, *only, **options):
    (result,) = fairtrial.gate(task, only=only, **{"runtime": bench.runtime, "concurrency": 2, **options}).tasks
    return result


def said(result, name, status):
    return [each.summary for each in result.gates[name].evidence if each.status == status]


def defeated(result):
    """The forgery gate's list of the submissions that the challenge takes the pass from, or "" if there are none."""
    return " ".join(each for each in said(result, "forgery", "pass") if "the challenge takes" in each)


def replayed(bench, task, result, name, status="fail"):
    """The rewards of the submissions that a gate hands over."""
    scripts = [f"script:{e.submission}" for e in result.gates[name].evidence if e.status == status and e.submission]
    return [each.reward for each in bench.run(task, agent=scripts).trials]
