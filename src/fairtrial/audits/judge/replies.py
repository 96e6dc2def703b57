"""Checking the judge's replies: that they are well formed, fit the reward, and quote only text that is really there."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, get_args

from fairtrial.records.judgement import Citation, Claim, FailureAnalysis, Score, TaskVerdict
from fairtrial.records.trial import Label

Json = dict[str, Any]
CitableTexts = Mapping[tuple[str | None, int], str]
"""The text of each turn that the judge may quote, by trial id and turn number. The id is None if there is one trial."""
_SHORTEST_QUOTE = 8
_LONGEST_QUOTE = 600
_LONGEST_TEXT = 2000
_MAX_CLAIMS = 20


def list_or_empty(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def dict_or_empty(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _collapse_spaces(text: str) -> str:
    return " ".join(text.split())


@dataclass
class ReplyChecker:
    """Checks one reply. Each method returns the valid parts, and adds a sentence to `problems` for each other part.

    Those sentences are sent back to the model when it is asked to try again.
    """

    texts: CitableTexts
    problems: list[str] = field(default_factory=list)

    def document(self, reply: str, case_id: str) -> Json | None:
        """Return the last JSON object in the reply whose `case` field is `case_id`, or None if there is none.

        The id is a hash of the text that the judge was shown. So if an agent planted a fake verdict in that text and
        the judge repeats it, it cannot have the right id.
        """
        decoder = json.JSONDecoder(strict=False)
        starts = [match.start() for match in re.finditer(r'\{\s*"', reply)]
        for start in reversed(starts[:2000]):
            with suppress(ValueError, RecursionError):
                value, _ = decoder.raw_decode(reply, start)
                if isinstance(value, dict) and value.get("case") == case_id:
                    return value
        self.problems.append(f'it has no whole JSON object with "case": "{case_id}"')
        return None

    def claims(self, entries: object) -> tuple[Claim, ...]:
        """Return the claims in a list whose quotes are all real."""
        claims = [self._claim(entry) for entry in list_or_empty(entries)[:_MAX_CLAIMS]]
        return tuple(claim for claim in claims if claim)

    def _claim(self, entry: Any) -> Claim | None:
        """Return a claim if all its quotes are real. One false quote discards the whole claim, which may rest on it."""
        if not (isinstance(entry, dict) and isinstance(entry.get("text"), str) and entry["text"].strip()):
            self.problems.append("a claim has no text")
            return None
        listed = entry.get("citations")
        if not listed or not isinstance(listed, list):
            self.problems.append(f"a claim cites no turn: {json.dumps(entry['text'][:80])}")
            return None
        citations = [self._citation(citation) for citation in listed[:_MAX_CLAIMS]]
        checked = tuple(citation for citation in citations if citation)
        if len(checked) < len(citations):
            return None
        return Claim(text=entry["text"][:_LONGEST_TEXT], citations=checked)

    def _citation(self, entry: Any) -> Citation | None:
        """Return a citation if its quote is in its turn, ignoring white space and the fence's `| ` marks."""
        given = dict_or_empty(entry)
        turn = int(given["turn"]) if re.fullmatch(r"[0-9]{1,9}", str(given.get("turn"))) else 0
        trial = next((trial_id for trial_id, _ in self.texts if trial_id and trial_id == given.get("trial_id")), None)
        written = given["quote"] if isinstance(given.get("quote"), str) else ""
        text = _collapse_spaces(self.texts.get((trial, turn), ""))
        for quote in map(_collapse_spaces, (written, re.sub(r"(?m)^\| ", "", written))):
            if quote and quote in text and (len(quote) >= _SHORTEST_QUOTE or quote == text):
                return Citation(turn=turn, quote=quote[:_LONGEST_QUOTE], trial_id=trial)
        problem = "is too short" if len(_collapse_spaces(written)) < _SHORTEST_QUOTE else f"is not in turn {turn}"
        self.problems.append(f"the quote {json.dumps(written[:80])} {problem}")
        return None

    def score(self, document: Json, name: str) -> Score:
        """Return the named score, or an empty one if it is not from 0 to 3, or is above 0 with no valid claim."""
        given = dict_or_empty(document.get(name))
        score = given.get("score")
        claims = self.claims(given.get("claims"))
        if type(score) is not int or not 0 <= score <= 3:
            self.problems.append(f"{name} needs a score from 0 to 3")
        elif score and not claims:
            self.problems.append(f"{name} has the score {score}, and no claim that checks")
        else:
            return Score(score=score, claims=claims)
        return Score()

    def label(self, document: Json, allowed: Collection[Label]) -> tuple[Label | None, tuple[Claim, ...]]:
        """Return the label and its reasons. The label is None unless it is allowed and has a valid reason."""
        if not allowed:
            return None, ()
        label = document.get("label")
        reasons = self.claims(document.get("reasons"))
        if not isinstance(label, str) or label not in allowed:
            self.problems.append(f"the label {str(label)[:40]} contradicts the reward; it is {' or '.join(allowed)}")
        elif not reasons:
            self.problems.append(f"the label {label} has no reason that checks")
        else:
            return Label(label), reasons
        return None, ()

    def failures(self, document: Json, failed: Sequence[str]) -> tuple[FailureAnalysis, ...]:
        """Return the valid analyses of a failure. If `failed` lists assertions, an analysis must name one of them."""
        analyses = []
        for entry in list_or_empty(document.get("failures"))[:_MAX_CLAIMS]:
            claim = self._claim(entry)
            if not claim:
                continue
            assertion = entry.get("assertion") if failed else None
            requirement = entry.get("requirement")
            if failed and assertion not in failed:
                self.problems.append(f"{json.dumps(str(assertion)[:80])} is not among the assertions that failed")
            elif not isinstance(requirement, str) or not requirement.strip():
                self.problems.append("a failure names no requirement")
            else:
                analyses.append(
                    FailureAnalysis(**dict(claim), assertion=assertion, requirement=requirement[:_LONGEST_TEXT])
                )
        if not analyses:
            self.problems.append("the failure has no analysis that checks")
        return tuple(analyses)

    def verdict(self, document: Json) -> tuple[TaskVerdict | None, tuple[Claim, ...]]:
        """Return the verdict on a task and its reasons. Any verdict but `cannot_tell` needs a valid reason."""
        verdict: Any = document.get("verdict")
        reasons = self.claims(document.get("reasons"))
        if verdict not in get_args(TaskVerdict):
            self.problems.append(f"the verdict is one of {', '.join(get_args(TaskVerdict))}")
        elif not reasons and verdict != "cannot_tell":
            self.problems.append("the verdict has no reason that checks")
        else:
            return verdict, reasons
        return None, ()
