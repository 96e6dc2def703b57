"""Checking a site with nothing but the site. It may be anybody's, so none of it is trusted or run."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fairtrial.audits.judge.frozen import check_frozen
from fairtrial.errors import InputError, StoreError
from fairtrial.publish.site import layout
from fairtrial.publish.site.metrics import SiteMetrics, shipped_trials
from fairtrial.publish.site.rendering import SCHEMA_MAKER, render, renderer_hash
from fairtrial.records.base import file_sha256
from fairtrial.records.ledger import Usage
from fairtrial.records.site import Contents, ShippedTrial, Verification
from fairtrial.trial.grading.reward import read_reward_files

_NEVER = (
    "that the records are true: whoever built the site could have written them all; compare its SHA-256 with one that"
    " its publisher gave elsewhere",
    "that no run or trial was left out",
    "that a verifier is sound, or would give the same reward again: nothing is run",
    "that a finding or a label is right, or that a model had not memorised an answer",
)
_MOST_FIGURES = 200
PAGES_FOLLOW = "and so does every page"


def verify_site(site: Path, known: Mapping[str, str] = {}) -> Verification:
    """`known` has the hashes that the caller has just taken."""
    if not site.is_dir() or not any((site / each).exists() for each in (layout.SUMS, layout.CONTENTS, layout.INDEX)):
        raise InputError(f"{site} is not a site that fairtrial built: it has no {layout.SUMS}")
    present = set(layout.files_in(site))
    odd = {each for each in present if (site / each).is_symlink() or not (site / each).is_file()}
    found = {name: known.get(name) or file_sha256(site / name) for name in present - odd}
    digest = found.pop(layout.SUMS, None)
    differences = [f"{each} is a link or a special file" for each in sorted(odd)]
    differences += (
        hash_differences((site / layout.SUMS).read_bytes(), found) if digest else [f"{layout.SUMS} is missing"]
    )
    checked, unproven, trials = ["every file has its hash"], list(_NEVER), 0
    try:
        if not odd:
            contents = Contents.model_validate_json((site / layout.CONTENTS).read_bytes())
            trials = sum(len(each.trials) for each in contents.runs)
            is_ours = contents.renderer == renderer_hash()
            differences += _records(site, contents, found)
            differences += _derived(site, contents, found, with_pages=is_ours)
            checked += ["every figure follows from the records", *[PAGES_FOLLOW] * is_ours]
            if not is_ours:
                unproven.insert(
                    0,
                    f"that its pages show the figures of {layout.INDEX}: another version of"
                    f" fairtrial ({contents.fairtrial_version}) made them",
                )
            if contents.public:
                unproven.insert(0, "that rewards match the verifiers' own output, which a public site leaves out")
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        differences.append(
            f"a record cannot be read ({error.title} {place}: {first['msg']});"
            " it was edited, or a newer fairtrial wrote it"
        )
    except Exception as error:  # noqa: BLE001 - somebody else's files may hold anything
        cause = str(error).replace(f"{site}/", "").partition("; restore")[0].replace("from the store", "")
        differences.append(
            f"the figures cannot be recomputed: {cause if isinstance(error, OSError | StoreError) else repr(error)}"
        )
    return Verification(
        ok=not differences,
        files=len(found),
        trials=trials,
        sha256=digest,
        checked=tuple(checked) if not differences else (),
        differences=tuple(dict.fromkeys(differences)),
        cannot_prove=tuple(unproven),
    )


def hash_differences(listing: bytes, found: dict[str, str]) -> Iterator[str]:
    listed = {}
    for number, line in enumerate(listing.decode(errors="replace").removesuffix("\n").split("\n"), 1):
        if (match := layout.SUM_LINE.fullmatch(line)) and match[2] not in listed:
            listed[match[2]] = match[1]
        else:
            yield (
                f"{layout.SUMS}: line {number} is not the hash of one more file"
                + "; its line ends were changed" * line.endswith("\r")
            )
            return
    for name in sorted(listed.keys() | found.keys()):
        if listed.get(name) != found.get(name):
            yield (
                f"{name} {'is missing' if name not in found else 'was added' if name not in listed else 'has changed'}"
            )


def _records(site: Path, contents: Contents, found: dict[str, str]) -> Iterator[str]:
    """Whether the records agree with one another, and with the artifacts."""
    listed = [(run.run_id, each) for run in contents.runs for each in run.trials]
    if len({trial_id for _, trial_id in listed}) < len(listed):
        yield f"{layout.CONTENTS} lists a trial twice"
    for name in sorted({e for e in found if e.startswith("data/trials/")} - {layout.record_path(e) for _, e in listed}):
        yield f"{name} is shipped, and counted in no figure"
    for name, digest in found.items():
        if name.startswith("data/artifacts/") and name != layout.artifact_path(digest):
            yield f"{name} is not the artifact that its name stands for"
    digests = (*contents.prompts.values(), *(each for task in contents.tasks for each in task.artifacts))
    edits = (digest for task in contents.batch or () for digest in task.edits.values())
    named = set(map(layout.artifact_path, (*digests, *edits)))
    yield from (f"{name} is missing" for name in sorted(named - found.keys()))
    for name, digest in check_frozen().items():
        if contents.prompts.get(name, digest) != digest:
            yield f"the prompt {name} is not the one that fairtrial froze"
    for ids, shipped in zip(listed, shipped_trials(site, contents), strict=True):
        trial = shipped.trial
        named.update(files := list(map(layout.artifact_path, trial.files.values())))
        missing = [f"{name} is missing" for name in files if name not in found]
        yield from missing or (f"{ids[1]}: {each}" for each in _contradictions(shipped, layout.Shipped(site)))
        if (trial.run_id, trial.trial_id) != ids:
            yield f"{layout.record_path(ids[1])} is another trial's record"
    strays = (name for name in sorted(found.keys() - named) if name.startswith("data/artifacts/"))
    yield from (f"{name} belongs to no record" for name in strays)


def _contradictions(shipped: ShippedTrial, artifacts: layout.Shipped) -> Iterator[str]:
    trial = shipped.trial

    def text(name: str) -> str | None:
        return artifacts.read(trial.files[name]).decode("utf-8-sig", errors="replace") if name in trial.files else None

    own = read_reward_files(text, "verifier/").reward
    if trial.provenance and trial.provenance.contract == "reward-file" and own is not None and not trial.fault:
        stated = trial.reward if trial.script_reward is None else trial.script_reward
        if stated != own or (trial.reward or 0) > own:
            yield f"its reward is {trial.reward}, and its verifier's file says {own}"
    elif trial.imported and trial.reward == 1 and trial.imported.rewards and 1 not in trial.imported.rewards.values():
        yield "it passes, and none of its source's rewards is 1"
    report = text("verifier/report.json") if trial.imported and trial.imported.format == "swebench" else None
    if report and trial.reward is not None and f'"resolved": {json.dumps(trial.reward != 1)}' in report:
        yield f"its reward is {trial.reward}, and SWE-bench's report says otherwise"
    if trial.assertions and (listed := text("assertions.json")) and not trial.steps:
        passed = sum(each["status"] == "passed" for each in json.loads(listed))
        if passed != trial.assertions.passed:
            yield f"it counts {trial.assertions.passed} passed assertions, and lists {passed}"
    if shipped.calls and Usage.total(map(Usage.of, shipped.calls)) != trial.usage:
        yield "its usage is not the sum of its calls"
    if trial.label and ("SUCCESS" in trial.label) != (trial.reward == 1):
        yield f"its label {trial.label} contradicts its reward"


def _derived(site: Path, contents: Contents, found: dict[str, str], *, with_pages: bool) -> Iterator[str]:
    reckoning, stale, made = SiteMetrics(site, contents), [], {layout.CONTENTS}
    if with_pages:
        for name, content in render(site, contents, reckoning):
            made.add(name)
            stale += [name] * (name != layout.INDEX and found.get(name) != hashlib.sha256(content).hexdigest())
    else:
        for each in shipped_trials(site, contents):
            reckoning.add(each)
    index = reckoning.index.model_dump_json().encode()
    if hashlib.sha256(index).hexdigest() != found.get(layout.INDEX):
        stated = json.loads((site / layout.INDEX).read_bytes())
        yield from islice(_unlike(layout.INDEX + " ", stated, json.loads(index), is_whole=with_pages), _MOST_FIGURES)
    if layout.SCHEMA in found and _is_of_another_pydantic(site / layout.SCHEMA):
        stale = [name for name in stale if name != layout.SCHEMA]
    yield from (f"{name} is not what the records give" for name in stale)
    others = (e for e in sorted(found.keys() - made) if not e.startswith(("data/trials/", "data/artifacts/")))
    yield from (f"{name} does not come from the records" for name in others if with_pages)


def _is_of_another_pydantic(schema: Path) -> bool:
    """Each version words a schema in its own way."""
    return bool(json.loads(schema.read_bytes()).get("$comment", SCHEMA_MAKER) != SCHEMA_MAKER)


def _unlike(place: str, stated: Any, computed: Any, *, is_whole: bool) -> Iterator[str]:
    """An index of an earlier version may lack fields. Another machine may round the last digits otherwise."""
    if isinstance(stated, dict) and isinstance(computed, dict):
        for key in dict.fromkeys([*stated, *(computed if is_whole else ())]):
            yield from _unlike(
                f"{place}/{key}", stated.get(key, "nothing"), computed.get(key, "nothing"), is_whole=is_whole
            )
    elif isinstance(stated, list) and isinstance(computed, list) and len(stated) == len(computed):
        for number, pair in enumerate(zip(stated, computed, strict=True)):
            yield from _unlike(f"{place}/{number}", *pair, is_whole=is_whole)
    elif stated != computed and not (
        type(stated) is type(computed) is float and math.isclose(stated, computed, abs_tol=1e-12)
    ):
        said, given = (f"{len(e)} entries" if isinstance(e, list) else json.dumps(e)[:80] for e in (stated, computed))
        yield f"{place} says {said}, and the records give {given}"
