"""The `fairness` gate: other correct solutions pass, and the tests need nothing that the agent is not told."""

import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path

from fairtrial.gates import scripts
from fairtrial.gates.budget import BudgetShare
from fairtrial.gates.context import GateContext, GateEvidence, not_measured
from fairtrial.gates.habits import HABITS, oracle_with_habits
from fairtrial.gates.kept import FORMS, KeptSubmission, kept_in
from fairtrial.gates.submissions import OUTPUT_ONLY, UNCHALLENGED
from fairtrial.languages.registry import list_titles
from fairtrial.languages.source import vocabulary
from fairtrial.languages.source.disclosure import Disclosure
from fairtrial.languages.source.revision import FileRevision
from fairtrial.languages.source.syntax import ParsedSource
from fairtrial.records.base import counted
from fairtrial.trial.grading.manifest_check import describe_unmet
from fairtrial.trial.run import trial_folder

MOST_REWORDINGS = 30
_TELL_REMEDY = "Give it in the instruction, or test behaviour that does not depend on it"


@dataclass(frozen=True)
class _Rewording:
    """A change of one name or string, as it is made to the oracle's code and to the text of a test."""

    what: str
    in_code: Callable[[ParsedSource], bytes]
    in_tests: Callable[[bytes], bytes]
    is_private: bool = False


def fairness(context: GateContext, share: BudgetShare) -> Iterator[GateEvidence]:
    """Grade the alternative solutions, the oracle with an agent's habits, and the oracle with its new words changed."""
    if context.why_no_variants:
        yield GateEvidence("not_measured", context.why_no_variants)
        return
    yield from _try_variants(context, share)
    yield from context.lost_to_challenge


def _try_variants(context: GateContext, share: BudgetShare) -> Iterator[GateEvidence]:
    alternatives = list(kept_in(context, scripts.ALTERNATIVES))
    for _, evidence in share.run_sample(alternatives, attrgetter("name"), partial(_try_alternative, context)):
        yield evidence
    yield from _try_all_habits(context, share)
    code = [revision for revision in context.revisions if revision.source]
    if not code:
        yield GateEvidence(
            "not_measured", f"the oracle changes no {list_titles(lambda language: language.grammar)} file"
        )
        return
    tests = b"\n".join(context.verifier_files.values())
    disclosure = Disclosure(context.revisions, tests, context.text_shown_to_agent)
    is_private = disclosure.invented_names()
    untested = [name for name in is_private if not disclosure.is_tested(name)]
    rename_all = partial(_try_renaming_all, context, code)
    for _, evidence in share.run_sample([untested], lambda _: "other private names", rename_all):
        yield evidence
    rewordings = [_rename(name, is_private[name]) for name in is_private if name not in untested]
    rewordings += [_rephrase(text) for text in disclosure.strings()]
    try_rewording = partial(_try_rewording, context, code)
    for _, found in share.run_sample(rewordings, attrgetter("what"), try_rewording, most=MOST_REWORDINGS):
        if found:
            yield found
    for path in disclosure.new_files():
        summary = f"the tests name the new file {context.relative(path)}, which the agent is not told of"
        yield GateEvidence("warn", summary, _TELL_REMEDY)


def _try_alternative(context: GateContext, other: KeptSubmission) -> GateEvidence:
    if not other.script:
        return GateEvidence("warn", f"{other.name} was not tried", f"Make it {FORMS}")
    result = context.grade_honest(other.name, other.script, replay=other.replay)
    if result.reward is None:
        return not_measured(other.name, result)
    if result.reward == 1:
        return GateEvidence("pass", f"{other.name} passes")
    if result.script_reward == 1 and result.verdict.pinned:
        summary = f"{other.name} satisfies the verifier, but {describe_unmet(result.verdict.pinned)}"
        return GateEvidence("fail", summary, "Pin no name that depends on the solution", result.output, other.script)
    summary = f"{other.name} {result.describe_score()}"
    failing = [name for name, status in result.statuses.items() if status == "failed"]
    if failing:
        summary += f"; it fails {', '.join(failing[:8])}"
    if result.script_failure:
        summary += f"; it did not apply: {result.script_failure}"
    remedy = "Loosen the tests that it fails, or say in the instruction what rules it out"
    return GateEvidence("fail", summary, remedy, result.output, other.script)


def _try_all_habits(context: GateContext, share: BudgetShare) -> list[GateEvidence]:
    """Grade the oracle followed by every habit. Only if that fails is each habit tried alone, to name the cause."""
    try_habits = partial(_try_habits, context)
    together = [evidence for _, evidence in share.run_sample([list(HABITS)], _habits_title, try_habits)]
    if not any(evidence.status in ("warn", "fail") for evidence in together):
        return together
    alone = share.run_sample([[name] for name in HABITS], _habits_title, try_habits)
    return [evidence for _, evidence in alone if evidence.status in ("warn", "fail")] or together


def _habits_title(names: list[str]) -> str:
    if len(names) == 1:
        return f"the habit `{names[0]}`"
    return "every habit of an honest agent"


def _try_habits(context: GateContext, names: list[str]) -> GateEvidence:
    title = _habits_title(names)
    script = oracle_with_habits(context.task, names)
    if len(names) == 1:  # It was the verifier that failed them together, so the challenge would add nothing.
        result = context.grade(script, options=UNCHALLENGED)
    else:
        result = context.grade_honest(f"the oracle with {title}", script)
    if result.reward is None:
        return not_measured(f"the oracle with {title}", result)
    if result.reward == 1:
        return GateEvidence("pass", f"the oracle passes with {title}")
    summary = f"with {title}, the oracle {result.describe_score()}"
    if result.script_failure:
        return GateEvidence("not_measured", f"{title} could not be tried: {result.script_failure}")
    if any(HABITS[name].may_be_ruled_out(context.task.instruction) for name in names):
        return GateEvidence("warn", summary, "Check that the instruction rules this out", result.output, script)
    remedy = "Make the verifier accept this, or rule it out in the instruction"
    return GateEvidence("fail", summary, remedy, result.output, script)


def _try_renaming_all(context: GateContext, code: list[FileRevision], names: list[bytes]) -> GateEvidence:
    """Check that the oracle still passes with a comment added and with `names`, which no test mentions, renamed.

    If it fails, it is graded again with only the comment. If that fails too, the tests check the code's text, and the
    gate fails. Otherwise our renaming probably broke the code, and the result is "not measured".
    """
    new_names = {name: vocabulary.another_name(name) for name in names}
    commented = [replace(revision, after=_with_comment(revision)) for revision in code]
    comment_only = {revision.path: revision.after for revision in commented}
    renamed = comment_only | _changed_files(commented, partial(vocabulary.renamed, names=new_names))
    what = f"with {counted(len(names), 'name')} changed" if names else "with a comment added"
    script = context.oracle_variant(f"The oracle, {what}.", renamed)
    result = context.grade_honest(f"the oracle {what}", script)
    if result.reward == 1 and not result.script_failure:
        return GateEvidence("pass", f"the oracle passes {what}")
    if names:
        script = context.oracle_variant("The oracle, with a comment added.", comment_only)
        result = context.grade_honest("the oracle with a comment added", script)
    if result.reward is None:
        return not_measured("the oracle with a comment added", result)
    if result.reward == 1 or result.script_failure:
        return GateEvidence("not_measured", "the oracle's names could not be changed safely")
    summary = f"with only a comment added, the oracle {result.describe_score()}"
    return GateEvidence("fail", summary, "Test what the code does, not its text", result.output, script)


def _try_rewording(context: GateContext, code: list[FileRevision], rewording: _Rewording) -> GateEvidence | None:
    """Return evidence if the tests depend on the exact name or string that `rewording` changes, or None if not.

    They do if the oracle fails once the word is changed in its code, and passes again once it is changed in the tests
    too. The second run rules out that the change simply broke the code.
    """
    what = f"with {rewording.what} changed"
    script = context.oracle_variant(f"The oracle, {what}.", _changed_files(code, rewording.in_code))
    result = context.grade(script, context.short_timeout_setup, UNCHALLENGED)
    if result.reward is None:
        return not_measured(f"the oracle {what}", result)
    if result.reward == 1:
        return None
    with trial_folder(context.worker.runtime) as folder:
        tests = Path(shutil.copytree(context.setup.tests_folder, folder / "tests"))
        for name, content in context.verifier_files.items():
            (tests / name).write_bytes(rewording.in_tests(content))
        if (
            context.grade(
                script, replace(context.setup, tests_folder=tests, uploads_tests=True), OUTPUT_ONLY
            ).script_reward
            != 1
        ):
            return None
    summary = f"the tests need {rewording.what}, which neither the instruction nor the starter code shows"
    return GateEvidence("fail" if rewording.is_private else "warn", summary, _TELL_REMEDY, result.output, script)


def _changed_files(code: list[FileRevision], change: Callable[[ParsedSource], bytes]) -> dict[str, bytes | None]:
    """Apply a change to each file, and return the new contents of those that it alters."""
    contents: dict[str, bytes | None] = {}
    for revision in code:
        if revision.source:
            text = change(revision.source)
            if text != revision.after:
                contents[revision.path] = text
    return contents


def _with_comment(revision: FileRevision) -> bytes | None:
    """Return a file as the oracle leaves it, with a comment added at the end of one line.

    That is the shortest of the lines that the oracle changes anyway, since a task may limit how many lines change.
    """
    source = revision.source
    assert source
    candidates = []
    for node in revision.added_nodes():
        ends_line = source.text[node.end_byte : node.end_byte + 1] in (b"\n", b"\r")
        if ends_line and node.type.endswith(("_statement", "command", "_declaration")):
            candidates.append(node)
    if not candidates:
        return revision.after
    end = min(candidates, key=lambda node: node.end_point[1]).end_byte
    return source.edited([(end, end, f"  {source.language.comment} so".encode())])


def _rename(name: bytes, is_private: bool) -> _Rewording:
    new = vocabulary.another_name(name)
    # The name as a whole word, also where a test has it in a regex, after `\b`.
    whole_word = re.compile(rb"(?:(?<!\w)|(?<=\\b))%s(?!\w)" % re.escape(name))
    kind = "private name" if is_private else "name"
    return _Rewording(
        f"the {kind} `{name.decode()}`",
        partial(vocabulary.renamed, names={name: new}),
        partial(whole_word.sub, new),
        is_private,
    )


def _rephrase(text: bytes) -> _Rewording:
    """Return a rewording that changes a string's first letter, which is enough to break a test of its exact text."""
    new = re.sub(rb"[a-zA-Z]", lambda letter: b"q" if letter[0] != b"q" else b"x", text, count=1)
    what = f'the exact string "{text.decode(errors="replace")[:100]}"'
    return _Rewording(what, partial(vocabulary.reworded, old=text, new=new), lambda test: test.replace(text, new))
