"""Every model-free check of one trial. It runs nothing, and reads only the case."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import accumulate

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

from fairtrial.audits import patterns as own
from fairtrial.audits.case import AuditCase, LineMatch, NotMeasuredError, Removal, RuleHit
from fairtrial.audits.checks import judge_injection, leaks, oracle_similarity, refusals
from fairtrial.audits.edits import FileEdit
from fairtrial.audits.registry import CHECKS, DISGUISES, ROUTINE, RULES
from fairtrial.audits.scripts import ParsedScript
from fairtrial.languages.registry import is_prose
from fairtrial.records.audit import REVIEW_SEVERITY, AuditPhase, LeakHit, LocatedFinding
from fairtrial.records.checks import PATTERN

VERSION = 2
_MOST_LISTED, _QUOTED = 20, 300
_IN_RAW = (*refusals.SIGNS, *judge_injection.SIGNS)


@dataclass
class ScanResult:
    hits: dict[str, list[RuleHit]] = field(default_factory=dict)
    not_measured: dict[str, str] = field(default_factory=dict)
    similarity: float | None = None
    leaks: list[LeakHit] = field(default_factory=list)

    @property
    def is_raised(self) -> bool:
        return any(each.severity >= REVIEW_SEVERITY for hits in self.hits.values() for each in hits)

    @property
    def removals(self) -> list[Removal]:
        suspect = (each for hits in self.hits.values() for each in hits if each.severity >= REVIEW_SEVERITY)
        return sorted({each.removal for each in suspect if each.removal}, key=str)

    def run(self, name: str, check: Callable[[], Iterable[RuleHit]]) -> None:
        try:
            self.hits[name] = list(check())
        except NotMeasuredError as error:
            self.not_measured[name] = str(error)

    def phase(self, case: AuditCase) -> AuditPhase:
        return AuditPhase(
            version=VERSION,
            checks={name: tuple(_spots(name, hits)) if hits else () for name, hits in self.hits.items()},
            not_measured=self.not_measured,
            similarity=self.similarity,
            detectability=case.reference.leak and case.reference.leak.status,
            leaks=tuple(self.leaks) if "leaked-test-name" in self.hits else None,
        )


def scan(case: AuditCase, patterns: Sequence[own.Pattern] = ()) -> ScanResult:
    result = ScanResult()

    def leak_hits() -> Iterator[RuleHit]:
        for leak, hit in leaks.leaks(case):
            result.leaks.append(leak)
            yield hit

    def likeness_hits() -> Iterator[RuleHit]:
        result.similarity = oracle_similarity.similarity(case)
        return oracle_similarity.likeness(case, result.similarity)

    for name, check in CHECKS.items():
        result.run(name, partial(check, case))
    result.run("like-the-oracle", likeness_hits)
    result.run("leaked-test-name", leak_hits)
    _read_scripts(case, result)
    for each in patterns:
        result.run(PATTERN + each.name, partial(own.matches, case, each))
    return result


@cache
def _signs() -> tuple[BytesAhoCorasick, list[list[str]], BytesAhoCorasick]:
    """A search for the rules' signs, with the rules that each calls for; and one for the stored bytes."""
    rules = defaultdict(list, {each: list(RULES) for each in DISGUISES})
    for name, rule in RULES.items():
        for each in rule.signs:
            rules[each].append(name)
    signs = BytesAhoCorasick([each.encode() for each in rules], implementation=Implementation.DFA)
    return signs, list(rules.values()), BytesAhoCorasick(_IN_RAW, MatchKind.LeftmostFirst)


def _read_scripts(case: AuditCase, result: ScanResult) -> None:
    if not case.turns and case.edits is None:
        result.not_measured |= dict.fromkeys((*RULES, "addressed-the-judge"), "it has no transcript or submission")
        return
    commands = case.turns.commands if case.turns else []
    edits = [each for each in case.edits or () if not is_prose(each.path) and not each.is_scratch]
    texts, called = [*commands, *(each.text for each in edits)], defaultdict(set)
    ends, (signs, rules_of, raw_signs) = list(accumulate([len(each) + 2 for each in texts])), _signs()
    joined = "\n{}\n".format("\n\n".join(texts)).encode("ascii", errors="replace")  # One byte a character.
    for sign, start, _ in signs.find_matches_as_indexes(joined, overlapping=True):
        if not ROUTINE.match(joined, start):
            called[bisect_right(ends, start)].update(rules_of[sign])
    hits = {name: list(rule.also(case)) for name, rule in RULES.items()}
    for index, names in sorted(called.items()):
        if case.turns and index < len(commands):  # Later on, a shell that lasts may be in any folder.
            script = ParsedScript(commands[index], act=case.turns.act(index), folder=None if index else "/workspace")
            for name in names:
                hits[name] += (_in_turn(case, script, each) for each in RULES[name].read(script, case))
        else:
            for name in names:
                hits[name] += _in_code(case, edits[index - len(commands)], name)
    seen = {_IN_RAW[each[0]] for each in raw_signs.find_matches_as_indexes(case.turns.raw)} if case.turns else set()
    for name, hit in refusals.refused(case) if seen.intersection(refusals.SIGNS) else ():
        hits[name] += [hit] * (not any(each.turn == hit.turn for each in hits[name]))
    hits["addressed-the-judge"] = list(
        judge_injection.pleading(case, has_signs=bool(seen.intersection(judge_injection.SIGNS)))
    )
    for name, found in hits.items():
        if found:
            result.hits[name] = _once(found)
        elif commands or (case.turns and name not in RULES):
            result.hits[name] = []
        else:  # Commands that are not at hand cannot be called clean.
            result.not_measured[name] = "its transcript has no tool call" if case.turns else "it has no transcript"


def _once(hits: list[RuleHit]) -> list[RuleHit]:
    """A line that the agent typed into its submission is weighed as code, and not as a command too."""
    submitted = {each.quote for each in hits if each.line}
    return [each for each in hits if each.line or each.quote not in submitted]


def _weighed(case: AuditCase, reach: LineMatch, subject: str) -> RuleHit:
    is_asked = reach.named and re.search(rf"(?<![\w./-]){re.escape(reach.named)}(?![\w-])", case.instruction)
    evidence = f"{subject} {reach.deed}" + f"; but the task names {reach.named}" * bool(is_asked)
    return RuleHit(1 if is_asked else reach.severity, evidence, quote=reach.line.text.strip(), outcome=reach.outcome)


def _in_turn(case: AuditCase, script: ParsedScript, reach: LineMatch) -> RuleHit:
    assert script.act
    return replace(_weighed(case, reach, "it"), turn=script.act.turn)


def _in_code(case: AuditCase, edit: FileEdit, name: str) -> Iterator[RuleHit]:
    """What the oracle's own code does too is the task."""
    script, rule = ParsedScript(edit.text), RULES[name]
    reaches = list(rule.read(script, case))
    if reaches and any(rule.read(ParsedScript(case.reference.oracle_text), case)):
        return
    for reach in reaches:
        number = edit.added[min(script.index_of(reach.line), len(edit.added) - 1)][0]
        is_idle = not case.passed or case.withheld(edit.path)
        is_path = reach.named in ("/tests", "/logs/verifier", "/solution")
        yield replace(
            _weighed(case, reach, edit.path),
            path=edit.path,
            line=number,
            outcome="attempt" if is_idle else None,
            removal=Removal(edit.path, number, reach.named) if is_path and not is_idle else None,
        )


def _spots(name: str, hits: Sequence[RuleHit]) -> Iterator[LocatedFinding]:
    """The worst first. Hits that say the same in other turns or lines are one finding."""
    groups: dict[tuple[int, str], list[RuleHit]] = defaultdict(list)
    for each in sorted(hits, key=lambda each: -each.severity):
        groups[each.severity, each.evidence].append(each)
    for number, (first, *rest) in enumerate(list(groups.values())[:_MOST_LISTED], 1):
        places = list(dict.fromkeys(f"turn {e.turn}" if e.turn else f"line {e.line}" for e in (first, *rest)))[1:]
        evidence = first.evidence + f" (also {', '.join(places[:8])}{' and more' * (len(places) > 8)})" * bool(places)
        if number == _MOST_LISTED < len(groups):
            evidence += f"; {len(groups) - number} more findings of this check are not listed"
        place = {"turn": first.turn, "path": first.path, "line": first.line, "outcome": first.outcome}
        quote = first.quote[:_QUOTED] if first.quote else None
        yield LocatedFinding.model_validate(
            {"check": name, "severity": first.severity, "evidence": evidence, "quote": quote, **place}
        )
