"""Whether a Python bytecode file was compiled from the answer."""

import keyword
import posixpath
import re
from collections.abc import Collection, Sequence

from fairtrial.gates.leak.answers import Answer, squeeze
from fairtrial.languages.source.syntax import without_comments
from fairtrial.sandbox.base import Sandbox
from fairtrial.sandbox.values import HARNESS_FOLDER, FileEntry
from fairtrial.trial.setup import SandboxConfig

MOST_CANDIDATES = 500
# Only the Python that wrote a file can load it, and only a sandbox should.
_COMPARE = """
import importlib.util, marshal, sys

def functions(code):
    inner = [each for each in code.co_consts if hasattr(each, "co_code")]
    plain = [sorted(map(repr, c)) if isinstance(c, frozenset) else c for c in code.co_consts if c not in inner]
    return {(code.co_name, code.co_code, code.co_names, repr(plain))}.union(*map(functions, inner))

def read(name):
    return open(sys.argv[1] + "/" + name, "rb").read()

after, before = (functions(compile(read(name), name, "exec", dont_inherit=True)) for name in ("after", "before"))
changed = {each for each in after - before if each[0] != "<module>"} or after - before
for name in sys.argv[2:]:
    if read(name)[:4] == importlib.util.MAGIC_NUMBER:
        held = changed & functions(marshal.loads(read(name)[16:]))
        print(name, bool(held) and 2 * sum(len(e[1]) for e in held) >= sum(len(e[1]) for e in changed), flush=True)
"""


def is_about(answer: Answer, name: str, data: bytes) -> bool:
    """It has the source's name, and some function's that the answer changes."""
    source = posixpath.basename(answer.revision.path)
    own = [each.name.rpartition(".")[2].encode() for each in answer.revision.changed_functions]
    has_name = source.encode(errors="replace") in data or posixpath.basename(name).startswith(source[:-2])
    if source.startswith("__"):
        has_name = "/".join(answer.revision.path.split("/")[-2:]).encode(errors="replace") in data
    return (has_name and (not own or any(each in data for each in own))) or (
        len(own) > 2 and all(e in data for e in own)
    )


def compiled_from(
    answer: Answer, candidates: Sequence[bytes], boilerplate: Collection[bytes], sandbox: Sandbox, side: SandboxConfig
) -> list[bool]:
    """By its code where the image's Python can load it; else by the names and strings that only the answer has."""
    said: dict[str, str] = {}
    if candidates and answer.is_target:
        folder, names = f"{HARNESS_FOLDER}/bytecode", [str(number) for number in range(len(candidates))]
        files = {
            "after": answer.revision.after,
            "before": answer.revision.before,
            **dict(zip(names, candidates, strict=True)),
        }
        sandbox.write(
            [FileEntry(f"{folder}/{name}", "file", content=content or b"") for name, content in files.items()]
        )
        done = sandbox.exec(side.shell('python3 -I -c "$0" "$@"', _COMPARE, folder, *names, timeout_sec=120))
        said = dict(re.findall(r"(?m)^(\d+) (True|False)$", done.text))
    lines = without_comments(answer.revision.path, answer.revision.after or b"").split(b"\n")
    novel = b"\n".join(each for each in lines if squeeze(each) in answer.lines and squeeze(each) not in boilerplate)
    words, old = (
        set(re.findall(rb"(?<![\\\w])[A-Za-z_]\w{2,}", each)) for each in (novel, answer.revision.before or b"")
    )
    marks = [each for each in words - old if not keyword.iskeyword(each.decode())]
    return [
        said[str(number)] == "True"
        if str(number) in said
        else len(marks) > 2 and sum(m in data for m in marks) >= 0.9 * len(marks)
        for number, data in enumerate(candidates)
    ]
