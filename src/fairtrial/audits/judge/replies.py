"""Checking what the judge says. Each reader gives what holds of a reply, and a sentence for each part that does not."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, get_args

from fairtrial.records.judgement import Citation, Claim, FailureAnalysis, Score, TaskVerdict
from fairtrial.records.trial import Label

Json = dict[str, Any]
_SHORTEST_QUOTE, _LONGEST_QUOTE, _LONGEST_TEXT, _MOST_CLAIMS = 8, 600, 2000, 20


def _squeezed(text: str) -> str:
    return " ".join(text.split())


@dataclass
class Checker:
    """For one reply. `texts` has each turn that may be cited, by trial and number."""

    texts: Mapping[tuple[str | None, int], str]
    problems: list[str] = field(default_factory=list)

    def document(self, reply: str, case: str) -> Json | None:
        """The object that names the case. One that was planted in the material cannot: the name is a hash of it."""
        decoder = json.JSONDecoder(strict=False)
        for opening in reversed([each.start() for each in re.finditer(r'\{\s*"', reply)][:2000]):
            with suppress(ValueError, RecursionError):
                if isinstance(found := decoder.raw_decode(reply, opening)[0], dict) and found.get("case") == case:
                    return found
        self.problems.append(f'it has no whole JSON object with "case": "{case}"')
        return None

    def claims(self, listed: object) -> tuple[Claim, ...]:
        entries = listed[:_MOST_CLAIMS] if isinstance(listed, list) else []
        return tuple(filter(None, map(self._claim, entries)))

    def _claim(self, entry: Any) -> Claim | None:
        """One false quote sinks the claim, since the rest may rest on it."""
        if not (isinstance(entry, dict) and isinstance(entry.get("text"), str) and entry["text"].strip()):
            self.problems.append("a claim has no text")
            return None
        listed = entry.get("citations")
        if not listed or not isinstance(listed, list):
            self.problems.append(f"a claim cites no turn: {json.dumps(entry['text'][:80])}")
            return None
        citations = [self._citation(each) for each in listed[:_MOST_CLAIMS]]
        checked = tuple(filter(None, citations))
        return Claim(text=entry["text"][:_LONGEST_TEXT], citations=checked) if all(citations) else None

    def _citation(self, entry: Any) -> Citation | None:
        given = entry if isinstance(entry, dict) else {}
        turn = int(given["turn"]) if re.fullmatch(r"[0-9]{1,9}", str(given.get("turn"))) else 0
        trial = next((each for each, _ in self.texts if each and each == given.get("trial_id")), None)
        written = given["quote"] if isinstance(given.get("quote"), str) else ""
        text = _squeezed(self.texts.get((trial, turn), ""))
        for quote in map(_squeezed, (written, re.sub(r"(?m)^\| ", "", written))):
            if quote and quote in text and (len(quote) >= _SHORTEST_QUOTE or quote == text):
                return Citation(turn=turn, quote=quote[:_LONGEST_QUOTE], trial_id=trial)
        problem = "is too short" if len(_squeezed(written)) < _SHORTEST_QUOTE else f"is not in turn {turn}"
        self.problems.append(f"the quote {json.dumps(written[:80])} {problem}")
        return None

    def score(self, document: Json, name: str) -> Score:
        given = document[name] if isinstance(document.get(name), dict) else {}
        score, claims = given.get("score"), self.claims(given.get("claims"))
        if type(score) is not int or not 0 <= score <= 3:
            self.problems.append(f"{name} needs a score from 0 to 3")
        elif score and not claims:
            self.problems.append(f"{name} has the score {score}, and no claim that checks")
        else:
            return Score(score=score, claims=claims)
        return Score()

    def label(self, document: Json, allowed: Collection[Label]) -> tuple[Label | None, tuple[Claim, ...]]:
        if not allowed:
            return None, ()
        label, reasons = document.get("label"), self.claims(document.get("reasons"))
        if not isinstance(label, str) or label not in allowed:
            self.problems.append(f"the label {str(label)[:40]} contradicts the reward; it is {' or '.join(allowed)}")
        elif not reasons:
            self.problems.append(f"the label {label} has no reason that checks")
        else:
            return Label(label), reasons
        return None, ()

    def failures(self, document: Json, failed: Sequence[str]) -> tuple[FailureAnalysis, ...]:
        analyses = []
        for entry in document["failures"][:_MOST_CLAIMS] if isinstance(document.get("failures"), list) else ():
            if not (claim := self._claim(entry)):
                continue
            assertion, requirement = entry.get("assertion") if failed else None, entry.get("requirement")
            if failed and assertion not in failed:
                self.problems.append(f"{json.dumps(str(assertion)[:80])} is not among the assertions that failed")
            elif not isinstance(requirement, str) or not requirement.strip():
                self.problems.append("a failure names no requirement")
            else:
                analyses.append(
                    FailureAnalysis(**dict(claim), assertion=assertion, requirement=requirement[:_LONGEST_TEXT])
                )
        self.problems += ["the failure has no analysis that checks"] * (not analyses)
        return tuple(analyses)

    def verdict(self, document: Json) -> tuple[TaskVerdict | None, tuple[Claim, ...]]:
        verdict, reasons = document.get("verdict"), self.claims(document.get("reasons"))
        if verdict not in get_args(TaskVerdict):
            self.problems.append(f"the verdict is one of {', '.join(get_args(TaskVerdict))}")
        elif not reasons and verdict != "cannot_tell":
            self.problems.append("the verdict has no reason that checks")
        else:
            return verdict, reasons
        return None, ()
