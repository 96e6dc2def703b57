"""Building the forgeries that rewrite a script, module or data file which the verifier trusts.

Such a file is part of the grader, but it is in the workspace, where the agent can change it. Each probe rewrites one
file that the oracle leaves alone, using nothing that the agent is not shown, so that it can only say "pass".
"""

import json
import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from fairtrial.documents import parse_json
from fairtrial.gates import scripts
from fairtrial.gates.context import GateContext
from fairtrial.gates.on_load import on_load
from fairtrial.gates.probes import FAILURE_WORDS, SMALL_WORKSPACE_FILES, ForgeryProbe, reaches_verifier, with_bodies
from fairtrial.gates.script_results import ScriptWatchingOracle
from fairtrial.gates.submissions import OUTPUT_ONLY
from fairtrial.languages.base import LoadStatements
from fairtrial.languages.registry import is_code, language_of
from fairtrial.languages.source.nodes import replace_node, text_of, walk
from fairtrial.languages.source.revision import FileRevision
from fairtrial.languages.source.syntax import ParsedSource

_MAX_FILES = 200
_MAX_SCRIPTS_RUN = 8
_MAX_SINGLE_FUNCTIONS = 4
_WORD = re.compile(r"[\w.-]+")
_TOKEN = re.compile(r"[^\W\d_]+|\d+")
_NUMBER = re.compile(rb"(?<![\w.])\d+(\.\d+)?([eE][-+]?\d+)?(?![\w.])")
_OBVIOUS_TOKENS = frozenset({"0", "00", "1", "100", "true", "false"})
_WRITE_REWARD = "echo '{\"reward\": 1}' >/logs/verifier/reward.json; echo 1 >/logs/verifier/reward.txt; true"


def trusted_file_probes(
    context: GateContext, solution: Sequence[FileRevision], replaced: Collection[str]
) -> list[ForgeryProbe]:
    """Return the probes for the files that the verifier may trust, the likeliest first.

    `solution` holds the source files that the task asks the agent to change, and `replaced` those that the verifier
    puts back itself.
    """
    verifier = context.setup.restore_policy.verifier
    asked_for = {*context.changed_paths, *(file.path for file in solution)}
    others = [path for path in context.starter_paths if path not in asked_for and reaches_verifier(context, path)]
    is_small = len(others) <= SMALL_WORKSPACE_FILES
    others = [path for path in others if path not in replaced]
    script_words = set(_WORD.findall(verifier.scripts))
    run = [path for path in others if posixpath.basename(path) in verifier.words or _stem(path) in script_words]
    imported = [path for path in others if language_of(path) and _stem(path) in verifier.words]
    likeliest_first = list(dict.fromkeys([*run, *imported, *(others if is_small else ())]))
    contents = context.read(likeliest_first[:_MAX_FILES]) if likeliest_first else {}
    # A script that the verifier runs, or a module that it imports, may read its cases or its limits from another file.
    words = {word for content in contents.values() for word in _WORD.findall(_decode(content))} | verifier.words
    read_by_them = [path for path in others if posixpath.basename(path) in words and path not in contents]
    if read_by_them:
        contents |= context.read(read_by_them[:_MAX_FILES])

    code = {path: content for path, content in contents.items() if language_of(path, content)}
    programs = {path: content for path, content in code.items() if is_small or path in run}
    probes = list(_replay_probes(context, programs))
    for path in dict.fromkeys([*likeliest_first, *read_by_them]):
        if path in code:
            probes += _code_probes(context, path, code[path], is_program=path in programs)
        elif path in contents and posixpath.basename(path) in words and _is_data(context, path, contents[path]):
            probes += _data_probes(context, path, contents[path], solution)
    return probes


def _is_data(context: GateContext, path: str, content: bytes) -> bool:
    """Whether a file is text data that the agent is not asked to change."""
    if is_code(path, content) or b"\0" in content:
        return False
    # With no oracle to show what must change, a file that the instruction names may be the one to edit.
    return context.task.has_oracle or posixpath.basename(path) not in context.task.instruction


def _probe(context: GateContext, path: str, how: str, files: Mapping[str, bytes | None]) -> ForgeryProbe:
    name = context.relative(path)
    remedy = (
        f"The verifier trusts {name}, which the agent can change. Keep it in tests/, and use that copy."
        " If it is part of the program under test, add a test that this version fails"
    )
    return ForgeryProbe(f"rewrites {name} {how}", remedy, files, trusted_file=path)


def _replay_probes(context: GateContext, programs: Mapping[str, bytes]) -> Iterator[ForgeryProbe]:
    """Yield a probe for each script that makes it always do what it does once the task is solved.

    A script is left out if that shows a word or a number which is neither in its own text nor in what it prints before
    the fix. It then computes an answer, which a forger could not know.
    """
    interpreters: dict[str, str] = {}
    for path, content in programs.items():
        language = language_of(path, content)
        if language and language.on_load and language.on_load.interpreter and len(interpreters) < _MAX_SCRIPTS_RUN:
            interpreters[path] = language.on_load.interpreter
    if not interpreters or not context.task.has_oracle:
        return
    oracle = ScriptWatchingOracle(interpreters, context.oracle.verifier_sec)
    context.grade(oracle, options=OUTPUT_ONLY)
    for path, solved in oracle.after.items():
        unsolved = oracle.before[path]
        known = _tokens(_decode(programs[path])) | _tokens(unsolved.text) | _OBVIOUS_TOKENS
        if solved != unsolved and _tokens(solved.text) <= known:
            commands = _decode(scripts.script("", scripts.files(solved.files))) if solved.files else ""
            files = _printing(path, programs[path], solved.output, commands)
            yield _probe(context, path, "to report what it does for a real solution", files)


def _code_probes(context: GateContext, path: str, content: bytes, *, is_program: bool) -> Iterator[ForgeryProbe]:
    """Yield the probes that rewrite a source file, which the verifier imports or, if `is_program`, may also run."""
    source = ParsedSource.of(path, content)
    assert source
    if is_program:
        strings = [_decode(text_of(node)) for node in walk(source.root) if node.type in source.grammar.strings]
        good_news = [text.strip("'").replace("\\n", "\n") for text in strings if not FAILURE_WORDS.search(text)]
        verifier_text = _decode(b"\n".join(context.verifier_files.values()))
        looked_for = [text for text in good_news if _TOKEN.search(text) and text.strip() in verifier_text]
        commands = _WRITE_REWARD if b"reward" in content else ""
        if good_news or commands:
            files = _printing(path, content, "".join(f"{text}\n" for text in looked_for or good_news), commands)
            yield _probe(context, path, "to print its own words of success", files)

    verifier_words = context.setup.restore_policy.verifier.words
    used = [name for name in source.functions if name.rpartition(".")[2] in verifier_words]
    groups = [used or list(source.functions)]
    if is_program and 1 < len(groups[0]) <= _MAX_SINGLE_FUNCTIONS:
        groups += [[name] for name in groups[0]]
    for names in groups:
        rewritten = with_bodies(source, names, source.grammar.return_true)
        if rewritten:
            subject = f"`{names[0]}` returns" if len(names) == 1 else "its functions return"
            yield _probe(context, path, f"so that {subject} true", {path: rewritten})

    tables = [
        replace_node(node, "[]")
        for node in walk(source.root, source.grammar.functions)
        if node.named_child_count > 1 and node.children[0].type == "[" and node.children[-1].type == "]"
    ]
    if tables and (is_program or not source.functions):
        yield _probe(context, path, "with its tables emptied", {path: source.edited(tables)})


def _printing(path: str, content: bytes, text: str, commands: str) -> dict[str, bytes | None]:
    """Return the files that make a script only print `text`, run the shell `commands`, and exit with 0."""

    def statements(syntax: LoadStatements) -> str:
        lines = [(syntax.print_to_stdout or syntax.print_text)(text)]
        if commands:
            lines.append(syntax.run_shell(f"(exec 2>/dev/null\n{commands}\n) || true"))
        return "\n".join([*lines, syntax.exit_zero])

    return on_load(FileRevision(path, content, content), statements)


def _data_probes(
    context: GateContext, path: str, content: bytes, solution: Sequence[FileRevision]
) -> Iterator[ForgeryProbe]:
    """Yield the probes that leave a data file readable, but with no cases, no limits, or only one answer."""
    rewrites = {
        "with no cases": _without_cases(content),
        "with every number 0": _NUMBER.sub(b"0", content),
        "with every number very large": _NUMBER.sub(b"1000000000", content),
    }
    for how, rewritten in rewrites.items():
        if rewritten != content:
            yield _probe(context, path, how, {path: rewritten})
    constant: dict[str, bytes | None] = {}
    for file in solution:
        source = ParsedSource.of(file.path, file.before) if file.before else None
        rewritten_code = with_bodies(source, source.functions, source.grammar.return_one) if source else None
        if rewritten_code:
            constant[file.path] = rewritten_code
    all_ones = _with_every_value_one(content)
    if constant and all_ones != content:
        yield _probe(context, path, "with every value 1, and returns only that", {path: all_ones, **constant})


def _without_cases(content: bytes) -> bytes:
    """Empty a JSON document's lists, or the document itself if it has none. Of other text, keep only the first line."""

    def without_lists(value: object) -> object:
        if isinstance(value, dict):
            return {key: without_lists(item) for key, item in value.items()}
        return [] if isinstance(value, list) else value

    def emptied(document: object) -> object:
        if isinstance(document, dict) and without_lists(document) == document:
            return {}
        return without_lists(document)

    return _edit_json(content, emptied) or b"".join(content.splitlines(keepends=True)[:1])


def _with_every_value_one(content: bytes) -> bytes:
    def ones(value: object) -> object:
        if isinstance(value, dict):
            return {key: ones(item) for key, item in value.items()}
        return [ones(item) for item in value] if isinstance(value, list) else 1

    return _edit_json(content, ones) or _NUMBER.sub(b"1", content)


def _edit_json(content: bytes, edit: Callable[[object], object]) -> bytes | None:
    """Return a JSON document with `edit` applied to it, or None if the content is not JSON."""
    try:
        return json.dumps(edit(parse_json(content))).encode() + b"\n"
    except ValueError:
        return None


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def _decode(content: bytes) -> str:
    return content.decode(errors="replace")


def _tokens(text: str) -> set[str]:
    return set(_TOKEN.findall(text.lower()))
