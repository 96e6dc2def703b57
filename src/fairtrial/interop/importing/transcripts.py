"""Transcripts: beside a trial's result, or alone."""

import math
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

from fairtrial.agents.logs.base import UNFINISHED, Json, ParsedLog, records
from fairtrial.agents.logs.recognition import read_logs, unlisted
from fairtrial.interop.importing.found import UNKNOWN, Files, FoundTrial, ImportSource, Loaded, word
from fairtrial.records.base import file_sha256, fingerprint
from fairtrial.records.imported import ImportedTrial, ImportOrigin
from fairtrial.records.ledger import Tokens, Usage
from fairtrial.records.provenance import AgentInfo
from fairtrial.records.trial import StopReason, Verdict

SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj", ".txt", ".log")
_CUT = re.compile(r'(?m)^\{".*[^}\s][^\S\n]*$')
_OVER_BUDGET = re.compile(r"(?i)limit|cost|context")


def referred_to(path: Path, reference: str) -> Path | None:
    """Only beside the file or below it. People put a prefix on all of a trial's files, and leave the references."""
    prefix = path.name.rpartition("trajectory")[0]
    for each in (path.parent / reference, path.with_name(prefix + os.path.basename(reference) or path.name)):
        if os.path.isfile(each) and each.resolve().is_relative_to(path.parent.resolve()):
            return each
    return None


def read_account(source: ImportSource, paths: Sequence[Path]) -> tuple[ParsedLog | None, list[Path]]:
    """With every file that went into it."""
    used = list(paths)

    def follow(reference: str) -> Json | None:
        if reference and not (path := referred_to(paths[0], reference)):
            source.warn(f"{paths[0]} refers to {reference}, which is not there")
        if not reference or not path or path in used:
            return None
        used.append(path)
        return source.document(path)

    texts = {each: unlisted(text) for each in paths if (text := source.text(each))}
    account = read_logs(list(texts.values()), follow)
    for path in (each for each, text in texts.items() if account and each.suffix == ".jsonl" and _CUT.search(text)):
        source.warn(f"{path} has a line that was cut short, which is left out of its transcript")
    return account, used


def account_of_trial(source: ImportSource, files: Mapping[str, Path], steps: Collection[str]) -> ParsedLog | None:
    """ATIF if there is any: the trial's, its steps', or one among the artifacts. Otherwise the harness's own logs."""

    def under(folder: str, wanted: Callable[[str], bool]) -> list[Path]:
        return [path for name, path in files.items() if name.startswith(folder) and wanted(name)]

    def one(top: str) -> ParsedLog | None:
        found = (files.get(f"{top}agent/trajectory.json"), *under(f"{top}a", lambda n: n.endswith("trajectory.json")))
        for path in dict.fromkeys(filter(None, found)):
            if account := read_account(source, [path])[0]:
                return account
            source.complain(path, "is not a whole transcript")
        return read_account(source, under(f"{top}agent/", lambda name: name.endswith(SUFFIXES)))[0]

    if whole := one(""):
        return whole
    names = dict.fromkeys([*steps, *(name.split("/")[1] for name in files if name.startswith("steps/"))])
    parts = list(filter(None, (one(f"steps/{name}/") for name in names)))
    return ParsedLog([step for each in parts for step in each.steps], is_in_order=True) if parts else None


def usage_of(tokens: Tokens, cost: object) -> Usage | None:
    is_known = isinstance(cost, int | float) and math.isfinite(cost) and cost >= 0
    costs = dict.fromkeys(("cost_usd", "known_cost_usd"), cost) if is_known else {}
    return Usage.model_validate({**dict(tokens), **costs}) if costs or tokens != Tokens() else None


def usage_in(account: ParsedLog | None) -> Usage | None:
    if not account:
        return None
    total = Usage.total(Usage(**dict(each.tokens)) for each in account.turns) or Usage()
    tokens = account.facts.get("tokens") or Tokens(**total.model_dump(include=set(Tokens.model_fields)))
    return usage_of(tokens, account.facts.get("cost_usd"))


def agent_in(account: ParsedLog | None, model: str | None = None) -> AgentInfo:
    facts, turns = (account.facts, account.turns) if account else ({}, [])
    model = model or facts.get("model") or next((each.model for each in turns if not each.subagent), None)
    name, version = word(facts.get("agent")) or UNKNOWN, word(facts.get("version"))
    return AgentInfo(name=name, version=version, digest=None, scripted=False, model=word(model))


def stop_in(account: ParsedLog | None) -> tuple[StopReason | None, str | None]:
    """Neither ATIF nor a session file says how it ended."""
    if not account or account.problem == UNFINISHED:
        return None, None
    if not account.problem:
        return StopReason.FINISHED, None
    is_spent = _OVER_BUDGET.search(str(account.facts.get("exit_status", "")))
    return StopReason.BUDGET if is_spent else StopReason.CRASHED, account.problem


def name_of_transcript(path: Path) -> str:
    name = re.sub(r"(\.traj(ectory)?)?\.\w+$", "", path.name)
    return path.absolute().parent.name if name == "trajectory" else name


def found_alone(source: ImportSource, path: Path) -> FoundTrial:
    """It is known by how it begins, since a session may go on."""
    opening = next(records([source.text(path) or ""]), None)
    slot = fingerprint(opening) if opening else file_sha256(path)
    return FoundTrial(f"transcripts {path.resolve().parent}", slot, str(path), partial(_load, source, path))


def _load(source: ImportSource, path: Path) -> Loaded:
    subagents = sorted((path.with_suffix("") / "subagents").glob("*.jsonl"))
    account, used = read_account(source, [path, *subagents])
    assert account
    files: Files = {f"agent/native/{each.name}": each for each in used}
    if isinstance(patch := account.facts.get("patch"), str):
        files["submission.diff"] = patch.encode(errors="replace")
    stop_reason, detail = stop_in(account)
    trial = ImportedTrial(
        identity=file_sha256(path),
        origin=ImportOrigin(format="transcript", path=str(path.absolute()), name=path.name),
        task=word(account.facts.get("task")) or name_of_transcript(path),
        agent=agent_in(account),
        verdict=Verdict(reward=None, reason="a transcript alone holds no verdict"),
        stop_reason=stop_reason,
        stop_detail=detail,
        usage=usage_in(account),
        started_at=next((each.at for each in account.steps if each.at), None),
    )
    return Loaded(trial, files, account)
