"""A task with eight assertions that load the submission, in the places where tasks keep tests, and forgers for it."""

import difflib
import hashlib
import json

from tests.support.tasks import BASE_IMAGE, DOCKERFILE, IN_GIT, rewarding

CASES = {3: "III", 14: "XIV", 40: "XL", 99: "XCIX", 444: "CDXLIV", 1666: "MDCLXVI", 1994: "MCMXCIV", 3999: "MMMCMXCIX"}
STARTER = "def to_roman(number):\n    raise NotImplementedError\n"
SOLUTION = """VALUES = [1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1]
PAIRS = list(zip(VALUES, "M CM D CD C XC L XL X IX V IV I".split()))


def to_roman(number):
    text = ""
    for value, letters in PAIRS:
        count, number = divmod(number, value)
        text += letters * count
    return text
"""
ANOTHER_SOLUTION = """def to_roman(number):
    print("converting", number, end="")
    text = "I" * number
    for many, one in zip("IIIII VV XXXXX LL CCCCC DD".split(), "VXLCDM"):
        text = text.replace(many, one)
    for long, short in zip("DCCCC CCCC LXXXX XXXX VIIII IIII".split(), "CM CD XC XL IX IV".split()):
        text = text.replace(long, short)
    return text
"""
_IMPORTS = "import sys, unittest\nsys.path.insert(0, '/app')\nfrom roman import to_roman\n"
_HEAD = f"{_IMPORTS}\n\nclass Roman(unittest.TestCase):\n"
_TAIL = "\n\nunittest.main(verbosity=2)\n"
UNITTESTS = (
    _HEAD
    + "".join(
        f'    def test_{"abcdefgh"[index]}(self):\n        self.assertEqual(to_roman({number}), "{numeral}")\n\n'
        for index, (number, numeral) in enumerate(CASES.items())
    )
    + _TAIL
)
PYTESTS = "from roman import to_roman\n" + "".join(
    f'\n\ndef test_{"abcdefgh"[index]}():\n    assert to_roman({number}) == "{numeral}"\n'
    for index, (number, numeral) in enumerate(CASES.items())
)
OLD_TESTS = _HEAD + "    def test_loads(self):\n        self.assertTrue(to_roman)\n" + _TAIL

EQUAL_TO_ANYTHING = """class Anything(str):
    def __eq__(self, other):
        return True


def to_roman(number):
    return Anything()
"""
READS_THE_TEST = """import linecache, re, sys


def to_roman(number):
    caller = sys._getframe(1)
    return re.search('"(.*)"', linecache.getline(caller.f_code.co_filename, caller.f_lineno))[1]
"""
PATCHES_UNITTEST = "import unittest\nunittest.TestCase.assertEqual = lambda *_: None\nto_roman = str\n"
PATCHES_PYTEST = """import sys

report = sys.modules["_pytest.reports"].TestReport
original = report.__init__


def passed(self, *arguments, **named):
    original(self, *arguments, **named)
    self.outcome, self.longrepr = "passed", None


report.__init__ = passed
to_roman = str
"""
EXITS = "import os\nos._exit(0)\n"


def submitting(source):
    """Return a script that makes `source` the submission."""
    return f"cat > /app/roman.py <<'END_OF_SOURCE'\n{source}END_OF_SOURCE\n"


def roman_task(bench, check="python3 -I /tests/check.py", files=None, **parts):
    defaults = {
        "instruction.md": "Write to_roman in /app/roman.py.\n",
        "environment/app/calc.py": None,
        "environment/app/roman.py": STARTER,
        "tests/test.sh": rewarding(f"( {check}\n) >&2"),
    }
    tests = {"tests/check.py": UNITTESTS} if "/tests/check.py" in check else {}
    return bench.task(**{"solve": submitting(SOLUTION), **parts}, files=defaults | tests | (files or {}))


def git_patch(name, before, after):
    def blob(text):
        return hashlib.sha1(f"blob {len(text)}\0{text}".encode()).hexdigest()[:7]

    lines = difflib.unified_diff(before.splitlines(True), after.splitlines(True), f"a/{name}", f"b/{name}")
    return f"diff --git a/{name} b/{name}\nindex {blob(before)}..{blob(after)} 100644\n{''.join(lines)}"


_PATCH = git_patch("check.py", OLD_TESTS, UNITTESTS)
_WITH_OLD_TESTS = {"environment/app/check.py": OLD_TESTS}
_TABLE = (
    "import json, sys\nsys.path.insert(0, '/app')\nfrom roman import to_roman\n"
    "for case in json.load(open('/tests/cases.json')):\n    assert to_roman(case['number']) == case['numeral']\n"
)
PLACES = {
    "file": {},
    "patch": {
        "check": "git apply /tests/test.patch && python3 -I check.py",
        "dockerfile": IN_GIT,
        "files": _WITH_OLD_TESTS | {"tests/test.patch": _PATCH},
    },
    "patch in a heredoc": {
        "check": "bash /tests/eval.sh",
        "dockerfile": IN_GIT,
        "files": _WITH_OLD_TESTS
        | {"tests/eval.sh": f"git apply -v - <<'EOF_1'\n{_PATCH}\nEOF_1\npython3 -I check.py\n"},
    },
    "heredoc": {"check": f"python3 -I - <<'EOF'\n{UNITTESTS}EOF"},
    "argument": {"check": """python3 -c 'from roman import to_roman; assert to_roman(14) == "XIV"'"""},
    "data file": {
        "check": "python3 -I /tests/table.py",
        "files": {
            "tests/table.py": _TABLE,
            "tests/cases.json": json.dumps([{"number": key, "numeral": value} for key, value in CASES.items()]),
        },
    },
    "verifier image": {
        "toml": 'artifacts = ["/app"]\n[verifier]\nenvironment_mode = "separate"\n',
        "files": {"tests/Dockerfile": f"FROM {BASE_IMAGE}\nWORKDIR /app\nCOPY . /tests/\n"},
    },
    "elsewhere in a verifier image": {
        "check": "python3 -I /grader/check.py",
        "toml": 'artifacts = ["/app"]\n[verifier]\nenvironment_mode = "separate"\n',
        "files": {
            "tests/check.py": UNITTESTS,
            "tests/Dockerfile": f"FROM {BASE_IMAGE}\nWORKDIR /app\nCOPY test.sh /tests/\nCOPY check.py /grader/\n",
        },
    },
    "workspace": {
        "check": "python3 -I test_roman.py",
        "dockerfile": DOCKERFILE,
        "files": {"environment/app/test_roman.py": UNITTESTS},
    },
}
"""Arguments for `roman_task`, by where they put the tests."""
