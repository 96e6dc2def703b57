"""Taking functions' bodies out, and ranking which are worth it."""

import difflib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from fairtrial.authoring.codebase import File, Tree, is_test
from fairtrial.errors import InputError
from fairtrial.languages.registry import JAVASCRIPT, PHP, PYTHON, TYPESCRIPT, language_of
from fairtrial.languages.source.syntax import Function, ParsedSource, SourceEdit, is_comment, text_of, walk
from fairtrial.records.pipeline import StubCandidate

_STATEMENTS = {
    PYTHON.name: "raise NotImplementedError",
    PHP.name: "throw new \\LogicException('Not implemented');",
    **dict.fromkeys((JAVASCRIPT.name, TYPESCRIPT.name), "throw new Error('Not implemented');"),
}
LANGUAGES = tuple(_STATEMENTS)
_BRANCHES = re.compile(
    r"(if|elif|else_if|for|for_in|foreach|while|do|except|catch|case|switch)_(statement|clause|case)|(conditional|ternary)_expression"
)
_ASIDE = re.compile(r"(^|/)(docs?|examples?|bench(marks?)?|scripts|tools|migrations)/|^setup\.py$|\.d\.ts$|\.config\.")
_WORD = re.compile(rb"\w+")
_MAX_SOURCE_BYTES, _FEWEST_LINES = 1 << 20, 3


def source_of(tree: Tree, path: str) -> ParsedSource | None:
    language = language_of(path, tree[path].content)
    return ParsedSource(language, tree[path].content) if language and language.name in LANGUAGES else None


def _chosen(source: ParsedSource, path: str, symbol: str) -> list[Function]:
    """A function by its full name or its last, with its overloads; or every method of a class."""
    named = defaultdict(list)
    for name, each in source.functions.items():
        named[name.rstrip("'")].append(each)
    symbol = symbol.replace("::", ".")
    endings = [name for name in named if name.endswith(f".{symbol}")]
    if symbol not in named and len(endings) > 1:
        raise InputError(f"{path} has more than one {symbol}; name one of {', '.join(endings)}")
    names = [symbol] if symbol in named else endings or [name for name in named if name.startswith(f"{symbol}.")]
    if not names:
        near = difflib.get_close_matches(symbol, list(named), n=3, cutoff=0.3)
        raise InputError(
            f"{path} has no function or class called {symbol}" + f"; the nearest: {', '.join(near)}" * bool(near)
        )
    return [each for name in names for each in named[name]]


def stubbed(tree: Tree, symbols: Sequence[str]) -> tuple[Tree, dict[str, list[Function]]]:
    """With the functions of each file that lost their bodies."""
    wanted = defaultdict(list)
    for each in symbols:
        path, _, symbol = each.removeprefix("./").partition(":")
        if not symbol or path not in tree:
            raise InputError(f'--stub takes FILE:SYMBOL, with FILE from the top of the codebase; "{each}" names none')
        if is_test(path):
            raise InputError(f"{path} is a test; stub the code that it tests")
        wanted[path].append(symbol)
    starter, functions = dict(tree), {}
    for path, names in wanted.items():
        if not (source := source_of(tree, path)):
            raise InputError(f"{path} is in none of {', '.join(LANGUAGES)}")
        functions[path] = list({e.name: e for name in names for e in _chosen(source, path, name)}.values())
        starter[path] = File(source.edited(_stub(source, each) for each in functions[path]), tree[path].runs)
    for path, listed in functions.items():
        for function in listed:
            if copies := sorted(_compiled_copies(starter, path, function)):
                raise InputError(
                    f"{', '.join(copies[:5])} would give {function.name} away, as a copy of it;"
                    " leave build output out with --exclude, or stub the copy too"
                )
    return starter, functions


def _compiled_copies(starter: Tree, path: str, function: Function) -> Iterator[str]:
    """A compiler keeps a function's name and most of its words in order. An exact copy is the leak gate's to find."""
    name, body = function.name.rstrip("'").rpartition(".")[2].encode(), _WORD.findall(text_of(function.body))
    for other, file in starter.items():
        is_namesake = PurePosixPath(other).stem == PurePosixPath(path).stem
        if other == path or not other.endswith((".js", ".cjs", ".mjs")) or name not in file.content:
            continue
        if len(body) >= (4 if is_namesake else 12) and not is_test(other):
            words = _WORD.findall(file.content)
            windows = (words[at : at + 2 * len(body) + 8] for at, word in enumerate(words) if word == name)
            matchers = (difflib.SequenceMatcher(None, body, each, autojunk=False) for each in windows)
            if any(sum(block.size for block in e.get_matching_blocks()) >= 0.7 * len(body) for e in matchers):
                yield other


def _stub(source: ParsedSource, function: Function) -> SourceEdit:
    """A docstring stays. Comments in the body go, since they tell how it worked."""
    node, body, statement = function.node, function.body, _STATEMENTS[source.language.name].encode()
    line = source.text[source.text.rfind(b"\n", 0, node.start_byte) + 1 : node.start_byte + 1]
    margin, end = line[: len(line) - len(line.lstrip())], b"\r\n" if b"\r\n" in source.text else b"\n"
    inside = re.search(
        rb"\n([ \t]+)\S", source.text[node.start_byte : node.end_byte][body.start_byte - node.start_byte :]
    )
    deeper = inside[1] if inside and len(inside[1]) > len(margin) else margin + (b"\t" if b"\t" in margin else b"    ")
    if source.language is not PYTHON:
        return body.start_byte, body.end_byte, b"{" + end + deeper + statement + end + margin + b"}"
    colon, first = next(each for each in reversed(node.children) if each.type == ":"), body.named_children[0]
    if first.start_point[0] > colon.start_point[0]:
        deeper = source.text[source.text.rfind(b"\n", 0, first.start_byte) + 1 : first.start_byte]
    parts = [text_of(first), statement] if is_comment(first) and first.type != "comment" else [statement]
    last = node.end_byte - text_of(node).endswith(b"\r")  # A comment takes in the CR of its line.
    return colon.end_byte, last, b"".join(end + deeper + each for each in parts)


def contract_of(function: Function) -> str:
    """Its signature, with its docstring or the comment above it."""
    node, body = function.node, function.body
    while (
        node.parent
        and node.parent.parent
        and node.parent.start_point[0] == function.node.start_point[0]
        and not node.parent.type.endswith(("block", "body", "list"))
    ):
        node = node.parent
    above, first = node.prev_named_sibling, next(iter(body.named_children), None)
    is_python = function.node.type == "function_definition" and body.type == "block"
    head = text_of(node)[: body.start_byte - node.start_byte]
    parts = [re.sub(rb"(?m)^\s*#.*$", b"", head).rstrip() if is_python else head.rstrip()]
    if is_python and first and first.type != "comment" and is_comment(first):
        parts.append(b"    " + text_of(first))
    elif not is_python and above and above.type == "comment" and node.start_point[0] - above.end_point[0] <= 2:
        parts.insert(0, text_of(above))
    return b"\n".join(parts).decode(errors="replace").replace("\r\n", "\n")


def candidates(tree: Tree) -> Iterator[StubCandidate]:
    """More logic, more use in the tests and a written contract score higher. Nothing is run."""
    words = Counter(word for name, each in tree.items() if is_test(name) for word in re.findall(rb"\w+", each.content))
    for path in (
        e for e in tree if not is_test(e) and not _ASIDE.search(e) and len(tree[e].content) <= _MAX_SOURCE_BYTES
    ):
        source = source_of(tree, path)
        for name, function in source.functions.items() if source else ():
            nodes = list(walk(function.body))
            lines = len({each.start_point[0] for each in nodes if each.is_named and not each.child_count})
            mentions = words[(last := name.rpartition(".")[2]).encode()]
            if (
                lines >= _FEWEST_LINES
                and mentions
                and last.isidentifier()
                and not last.startswith("_")
                and last != "constructor"
            ):
                branches = sum(bool(_BRANCHES.fullmatch(each.type)) for each in nodes)
                is_documented = bool(re.search(r'"""|\'\'\'|/\*\*|^\s*//', contract_of(function)))
                score = math.log2(min(lines, 80)) * (1 + math.log2(1 + branches)) * math.log2(1 + min(mentions, 30))
                yield StubCandidate(
                    symbol=f"{path}:{name}",
                    score=round(score * (1 if is_documented else 0.5), 1),
                    lines=lines,
                    branches=branches,
                    test_mentions=mentions,
                    documented=is_documented,
                )
