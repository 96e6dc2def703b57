"""Decides whether a Python bytecode file was compiled from an answer."""

import keyword
import posixpath
import re
from collections.abc import Collection, Sequence

from fairtrial.gates.leak.answers import Answer, squeeze
from fairtrial.languages.source.syntax import without_comments
from fairtrial.sandbox.base import Sandbox
from fairtrial.sandbox.values import HARNESS_FOLDER, FileEntry
from fairtrial.trial.setup import SandboxConfig

MAX_CANDIDATES = 500
_WORD = re.compile(rb"(?<![\\\w])[A-Za-z_]\w{2,}")
# This script runs in the sandbox: only the Python that wrote a bytecode file can load it, and loading one is unsafe.
# For each file that it can load, it prints whether the file holds at least half of the code that the oracle changed.
_COMPARE = """
import importlib.util, marshal, sys

def functions(code):
    inner = [const for const in code.co_consts if hasattr(const, "co_code")]
    values = [const for const in code.co_consts if const not in inner]
    values = [sorted(map(repr, value)) if isinstance(value, frozenset) else value for value in values]
    return {(code.co_name, code.co_code, code.co_names, repr(values))}.union(*map(functions, inner))

def size(functions):
    return sum(len(function[1]) for function in functions)

def read(name):
    return open(sys.argv[1] + "/" + name, "rb").read()

after, before = (functions(compile(read(name), name, "exec", dont_inherit=True)) for name in ("after", "before"))
changed = {function for function in after - before if function[0] != "<module>"} or after - before
for name in sys.argv[2:]:
    if read(name)[:4] == importlib.util.MAGIC_NUMBER:
        held = changed & functions(marshal.loads(read(name)[16:]))
        print(name, bool(held) and 2 * size(held) >= size(changed), flush=True)
"""


def may_be_compiled_from(answer: Answer, name: str, data: bytes) -> bool:
    """Return whether a bytecode file is worth comparing with an answer, judging only by the names in it.

    It is if it names the answer's source file and a function that the answer changes, or if it names all the changed
    functions and there are at least three.
    """
    path = answer.revision.path
    source = posixpath.basename(path)
    if source.startswith("__"):  # Every package has an __init__.py, so its folder must match too.
        names_source = "/".join(path.split("/")[-2:]).encode(errors="replace") in data
    else:
        names_source = source.encode(errors="replace") in data or posixpath.basename(name).startswith(source[:-2])
    functions = [function.name.rpartition(".")[2].encode() for function in answer.revision.changed_functions]
    if names_source and (not functions or any(function in data for function in functions)):
        return True
    return len(functions) > 2 and all(function in data for function in functions)


def compiled_from(
    answer: Answer, candidates: Sequence[bytes], boilerplate: Collection[bytes], sandbox: Sandbox, config: SandboxConfig
) -> list[bool]:
    """Return, for each candidate bytecode file, whether it was compiled from the answer.

    Where the image's Python can load a file, the compiled code is compared. Otherwise the file must hold nine tenths
    of the names and strings that only the answer has.
    """
    compared = {}
    if candidates and answer.is_target:
        compared = _compare_in_sandbox(answer, candidates, sandbox, config)
    words = _new_words(answer, boilerplate)
    results = []
    for number, data in enumerate(candidates):
        if number in compared:
            results.append(compared[number])
        else:
            results.append(len(words) > 2 and sum(word in data for word in words) >= 0.9 * len(words))
    return results


def _compare_in_sandbox(
    answer: Answer, candidates: Sequence[bytes], sandbox: Sandbox, config: SandboxConfig
) -> dict[int, bool]:
    """Compare compiled code, and return the result by the index of each candidate that the image's Python can load."""
    folder = f"{HARNESS_FOLDER}/bytecode"
    numbered = {str(number): data for number, data in enumerate(candidates)}
    files = {"after": answer.revision.after, "before": answer.revision.before, **numbered}
    sandbox.write([FileEntry(f"{folder}/{name}", "file", content=content or b"") for name, content in files.items()])
    result = sandbox.exec(config.shell_command('python3 -I -c "$0" "$@"', _COMPARE, folder, *numbered, timeout_sec=120))
    return {int(number): verdict == "True" for number, verdict in re.findall(r"(?m)^(\d+) (True|False)$", result.text)}


def _new_words(answer: Answer, boilerplate: Collection[bytes]) -> list[bytes]:
    """Return the words in the answer's new lines that its old text lacks, except Python's keywords."""
    lines = without_comments(answer.revision.path, answer.revision.after or b"").split(b"\n")
    new_text = b"\n".join(line for line in lines if squeeze(line) in answer.lines and squeeze(line) not in boilerplate)
    words = set(_WORD.findall(new_text)) - set(_WORD.findall(answer.revision.before or b""))
    return [word for word in words if not keyword.iskeyword(word.decode())]
