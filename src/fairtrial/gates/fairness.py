"""Other correct solutions pass, and the tests need nothing that the agent is not told."""

import posixpath
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path

from fairtrial.gates import scripts
from fairtrial.gates.context import GateContext, GateEvidence
from fairtrial.gates.kept import FORMS, KeptSubmission, kept_in
from fairtrial.gates.submissions import BudgetShare
from fairtrial.languages.source import vocabulary
from fairtrial.languages.source.revision import FileRevision
from fairtrial.languages.source.syntax import ParsedSource
from fairtrial.records.base import counted
from fairtrial.trial.grading.manifest_check import unmet_text

MOST_WORDS = 30
_TELL = "Give it in the instruction, or test behaviour that does not depend on it"


@dataclass(frozen=True)
class _Rewording:
    """The oracle in other words, and the same change to the text of a test."""

    what: str
    in_code: Callable[[ParsedSource], bytes]
    in_tests: Callable[[bytes], bytes]
    is_private: bool = False


def fairness(context: GateContext, share: BudgetShare) -> Iterator[GateEvidence]:
    if context.obstacle:
        yield GateEvidence("not_measured", context.obstacle)
        return
    others = list(kept_in(context, scripts.ALTERNATIVES))
    yield from (seen for _, seen in share.each(others, attrgetter("name"), partial(_try_other, context)))
    code = [each for each in context.revisions if each.source]
    if not code:
        yield GateEvidence(
            "not_measured", "the oracle changes no Python, JavaScript, TypeScript, PHP, shell or Go file"
        )
        return
    tests = b"\n".join(context.hidden.values())
    shown, tested = (set(re.findall(rb"\w+", each)) for each in (context.shown, tests))
    names: dict[bytes, bool] = {}
    for name, is_private in (each for revision in code for each in vocabulary.defined_names(revision)):
        if name.lstrip(b"#") not in shown:
            names[name] = names.get(name, True) and is_private
    unnamed = [name for name in names if name.lstrip(b"#") not in tested]
    work = partial(_try_rewording, context, code)
    yield from (
        seen for _, seen in share.each([unnamed], lambda _: "other private names", partial(_try_all, context, code))
    )
    rewordings = [_renaming(name, is_private) for name, is_private in names.items() if name not in unnamed]
    rewordings += map(_rephrasing, _untold_strings(context, code, tests))
    yield from filter(None, (seen for _, seen in share.each(rewordings, attrgetter("what"), work, most=MOST_WORDS)))
    for path in (each.path for each in context.revisions if each.before is None):
        stem = posixpath.basename(path).partition(".")[0].encode(errors="replace")
        if stem in tested and stem not in shown and not stem.startswith(b"__"):
            yield GateEvidence(
                "warn", f"the tests name the new file {context.relative(path)}, which the agent is not told of", _TELL
            )


def _try_other(context: GateContext, other: KeptSubmission) -> GateEvidence:
    if not other.script:
        return GateEvidence("warn", f"{other.name} was not tried", f"Make it {FORMS}")
    result = context.grade(other.replay or other.script)
    if result.reward == 1:
        return GateEvidence("pass", f"{other.name} passes")
    if result.own_reward == 1 and result.reading.pinned:
        summary = f"{other.name} satisfies the verifier, but {unmet_text(result.reading.pinned)}"
        return GateEvidence("fail", summary, "Pin no name that depends on the solution", result.output, other.script)
    failing = ", ".join([name for name, status in result.statuses.items() if status == "failed"][:8])
    summary = f"{other.name} {result.score()}" + f"; it fails {failing}" * bool(failing)
    summary += f"; it did not apply: {result.failure}" * bool(result.failure)
    remedy = "Loosen the tests that it fails, or say in the instruction what rules it out"
    return GateEvidence("fail", summary, remedy, result.output, other.script)


def _contents(code: list[FileRevision], change: Callable[[ParsedSource], bytes]) -> dict[str, bytes | None]:
    return {each.path: text for each in code if each.source and (text := change(each.source)) != each.after}


def _remarked(revision: FileRevision) -> bytes | None:
    """On a line that the oracle changes anyway, since a task may limit how many are."""
    source = revision.source
    assert source
    lines = (
        each
        for each in revision.added_nodes()
        if each.type.endswith(("_statement", "command", "_declaration"))
        and source.text[each.end_byte : each.end_byte + 1] in (b"\n", b"\r")
    )
    if not (shortest := min(lines, key=lambda each: each.end_point[1], default=None)):
        return revision.after
    return source.edited([(shortest.end_byte, shortest.end_byte, f"  {source.language.comment} so".encode())])


def _try_all(context: GateContext, code: list[FileRevision], names: list[bytes]) -> GateEvidence:
    """No test mentions these, so a failure is the renaming's own fault, unless a mere comment fails too."""
    mapping = {name: vocabulary.another_name(name) for name in names}
    remarked = [replace(each, after=_remarked(each)) for each in code]
    commented = {each.path: each.after for each in remarked}
    contents = commented | _contents(remarked, partial(vocabulary.renamed, names=mapping))
    what = f"with {counted(len(names), 'name')} changed" if names else "with a comment added"
    result = context.grade(script := context.variant(f"The oracle, {what}.", contents))
    if result.reward == 1 and not result.failure:
        return GateEvidence("pass", f"the oracle passes {what}")
    if names:
        result = context.grade(script := context.variant("The oracle, with a comment added.", commented))
    if result.reward == 1 or result.failure:
        return GateEvidence("not_measured", "the oracle's names could not be changed safely")
    remedy = "Test what the code does, not its text"
    return GateEvidence(
        "fail", f"with only a comment added, the oracle {result.score()}", remedy, result.output, script
    )


def _renaming(name: bytes, is_private: bool) -> _Rewording:
    new = vocabulary.another_name(name)
    return _Rewording(
        f"the {'private ' * is_private}name `{name.decode()}`",
        partial(vocabulary.renamed, names={name: new}),
        partial(re.compile(rb"(?:(?<!\w)|(?<=\\b))%s(?!\w)" % re.escape(name)).sub, new),
        is_private,
    )


def _rephrasing(text: bytes) -> _Rewording:
    new = re.sub(rb"[a-zA-Z]", lambda letter: b"q" if letter[0] != b"q" else b"x", text, count=1)
    what = f'the exact string "{text.decode(errors="replace")[:100]}"'
    return _Rewording(what, partial(vocabulary.reworded, old=text, new=new), lambda test: test.replace(text, new))


def _untold_strings(context: GateContext, code: list[FileRevision], tests: bytes) -> list[bytes]:
    """Of the oracle's strings, the parts that the tests have too and the agent is not shown."""
    theirs = {each[1].strip(b" ^$") for each in re.findall(rb"""(?=(["'/])([^"'/\n]{3,200})\1)""", tests)}
    shared = set()
    for own in {text for each in code for text in vocabulary.added_strings(each)}:
        shared |= {own} if own in tests else {each for each in theirs if len(each) > 3 and each in own}
    shown = b" ".join(context.shown.split())
    untold = [each for each in shared if re.search(rb"[a-zA-Z]{3}", each) and b" ".join(each.split()) not in shown]
    return sorted(each for each in untold if not any(each != other and each in other for other in untold))


def _try_rewording(context: GateContext, code: list[FileRevision], rewording: _Rewording) -> GateEvidence | None:
    """The tests need a word if the oracle fails without it, and passes again once they change it too."""
    script = context.variant(f"The oracle, with {rewording.what} changed.", _contents(code, rewording.in_code))
    if (result := context.grade(script, context.hurried)).reward == 1:
        return None
    with tempfile.TemporaryDirectory(dir=context.worker.runtime.scratch) as folder:
        tests = Path(shutil.copytree(context.setup.tests, Path(folder, "tests")))
        for name, content in context.hidden.items():
            (tests / name).write_bytes(rewording.in_tests(content))
        if context.grade(script, replace(context.setup, tests=tests, uploads_tests=True)).own_reward != 1:
            return None
    summary = f"the tests need {rewording.what}, which neither the instruction nor the starter code shows"
    return GateEvidence("fail" if rewording.is_private else "warn", summary, _TELL, result.output, script)
