"""Verifies a site using only its own files. The site may be anybody's, so nothing in it is trusted or run."""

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
from fairtrial.publish.site.metrics import SiteMetrics, read_trials
from fairtrial.publish.site.renderer_version import renderer_hash
from fairtrial.publish.site.rendering import SCHEMA_COMMENT, render
from fairtrial.records.base import file_sha256
from fairtrial.records.ledger import Usage
from fairtrial.records.site import Contents, ShippedTrial, Verification
from fairtrial.trial.grading.reward import read_reward_files

_CANNOT_PROVE = (
    "that the records are true: whoever built the site could have written them all; compare its SHA-256 with one that"
    " its publisher gave elsewhere",
    "that no run or trial was left out",
    "that a verifier is sound, or would give the same reward again: nothing is run",
    "that a finding or a label is right, or that a model had not memorised an answer",
)
_MAX_FIGURE_DIFFERENCES = 200
PAGES_CHECKED = "and so does every page"
"""The entry in `Verification.checked` that says that the pages were rendered again and compared."""


def verify_site(site: Path, known_hashes: Mapping[str, str] = {}) -> Verification:
    """Check a site's hashes, and recompute its figures and pages from its records.

    `known_hashes` holds hashes that the caller has just computed, so that those files are not read twice.
    """
    if not site.is_dir() or not any((site / name).exists() for name in (layout.SUMS, layout.CONTENTS, layout.INDEX)):
        raise InputError(f"{site} is not a site that fairtrial built: it has no {layout.SUMS}")
    present = set(layout.files_in(site))
    special = {name for name in present if (site / name).is_symlink() or not (site / name).is_file()}
    hashes = {name: known_hashes.get(name) or file_sha256(site / name) for name in present - special}
    site_digest = hashes.pop(layout.SUMS, None)
    differences = [f"{name} is a link or a special file" for name in sorted(special)]
    if site_digest:
        differences += hash_differences((site / layout.SUMS).read_bytes(), hashes)
    else:
        differences.append(f"{layout.SUMS} is missing")

    checked = ["every file has its hash", "every figure follows from the records"]
    cannot_prove = list(_CANNOT_PROVE)
    trials = 0
    try:
        if not special:  # Reading the records could otherwise follow a link out of the site, or block on a pipe.
            contents = Contents.model_validate_json((site / layout.CONTENTS).read_bytes())
            trials = sum(len(run.trials) for run in contents.runs)
            same_renderer = contents.renderer == renderer_hash()
            differences += _record_differences(site, contents, hashes)
            differences += _derived_differences(site, contents, hashes, with_pages=same_renderer)
            if same_renderer:
                checked.append(PAGES_CHECKED)
            cannot_prove = [*_extra_limits(contents, same_renderer=same_renderer), *_CANNOT_PROVE]
    except Exception as error:  # noqa: BLE001 - somebody else's files may hold anything
        differences.append(_describe_error(error, site))
    return Verification(
        ok=not differences,
        files=len(hashes),
        trials=trials,
        sha256=site_digest,
        checked=() if differences else tuple(checked),
        differences=tuple(dict.fromkeys(differences)),
        cannot_prove=tuple(cannot_prove),
    )


def _extra_limits(contents: Contents, *, same_renderer: bool) -> Iterator[str]:
    """Yield what `verify` cannot prove about this particular site. `_CANNOT_PROVE` lists what applies to every site."""
    if contents.public:
        yield "that rewards match the verifiers' own output, which a public site leaves out"
    if not same_renderer:
        yield (
            f"that its pages show the figures of {layout.INDEX}: another version of"
            f" fairtrial ({contents.fairtrial_version}) made them"
        )


def _describe_error(error: Exception, site: Path) -> str:
    """Turn an exception raised while reading the site into a difference to report."""
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        location = ".".join(map(str, first["loc"]))
        return (
            f"a record cannot be read ({error.title} {location}: {first['msg']});"
            " it was edited, or a newer fairtrial wrote it"
        )
    cause = repr(error)
    if isinstance(error, OSError | StoreError):
        # A missing artifact's message advises restoring the store, which does not apply to a site.
        cause = str(error).replace(f"{site}/", "").partition("; restore")[0].replace("from the store", "")
    return f"the figures cannot be recomputed: {cause}"


def hash_differences(listing: bytes, hashes: dict[str, str]) -> Iterator[str]:
    """Compare the content of a `SHA256SUMS` file with the files' actual hashes, and yield each difference."""
    listed = {}
    for number, line in enumerate(listing.decode(errors="replace").removesuffix("\n").split("\n"), 1):
        match = layout.SUM_LINE.fullmatch(line)
        if not match or match[2] in listed:
            problem = f"{layout.SUMS}: line {number} is not a hash and a file name, or repeats a name"
            if line.endswith("\r"):
                problem += "; its line ends were changed"
            yield problem
            return
        listed[match[2]] = match[1]
    for name in sorted(listed.keys() | hashes.keys()):
        if name not in hashes:
            yield f"{name} is missing"
        elif name not in listed:
            yield f"{name} was added"
        elif listed[name] != hashes[name]:
            yield f"{name} has changed"


def _record_differences(site: Path, contents: Contents, hashes: dict[str, str]) -> Iterator[str]:
    """Yield each way in which the site's records disagree with one another or with its artifacts."""
    listed = [(run.run_id, trial_id) for run in contents.runs for trial_id in run.trials]
    if len({trial_id for _, trial_id in listed}) < len(listed):
        yield f"{layout.CONTENTS} lists a trial twice"
    record_files = {name for name in hashes if name.startswith("data/trials/")}
    for name in sorted(record_files - {layout.record_path(trial_id) for _, trial_id in listed}):
        yield f"{name} is in the site, but no figure counts it"

    artifact_files = [name for name in hashes if name.startswith("data/artifacts/")]
    for name in artifact_files:
        if name != layout.artifact_path(hashes[name]):
            yield f"{name} does not have the hash that its name gives"
    referenced = _artifacts_of(contents)
    for name in sorted(referenced - hashes.keys()):
        yield f"{name} is missing"
    for name, digest in check_frozen().items():
        if contents.prompts.get(name, digest) != digest:
            yield f"the prompt {name} is not the one that fairtrial froze"

    for (run_id, trial_id), shipped in zip(listed, read_trials(site, contents), strict=True):
        trial = shipped.trial
        files = [layout.artifact_path(digest) for digest in trial.files.values()]
        referenced.update(files)
        missing = [name for name in files if name not in hashes]
        for name in missing:
            yield f"{name} is missing"
        if not missing:
            for problem in _contradictions(shipped, layout.SiteArtifacts(site)):
                yield f"{trial_id}: {problem}"
        if (trial.run_id, trial.trial_id) != (run_id, trial_id):
            yield f"{layout.record_path(trial_id)} is another trial's record"
    for name in sorted(set(artifact_files) - referenced):
        yield f"{name} belongs to no record"


def _artifacts_of(contents: Contents) -> set[str]:
    """Return the paths of the artifacts that `contents` itself refers to: prompts, tasks' files and edit histories."""
    digests = list(contents.prompts.values())
    for task in contents.tasks:
        digests += task.artifacts
    for delivered in contents.batch:
        digests += delivered.edits.values()
    return {layout.artifact_path(digest) for digest in digests}


def _contradictions(shipped: ShippedTrial, artifacts: layout.SiteArtifacts) -> Iterator[str]:
    """Yield each way in which a trial's record contradicts itself or its own files."""
    trial = shipped.trial
    imported = trial.imported

    def read(name: str) -> str | None:
        if name not in trial.files:
            return None
        return artifacts.read(trial.files[name]).decode("utf-8-sig", errors="replace")

    file_reward = read_reward_files(read, "verifier/").reward
    if trial.provenance and trial.provenance.contract == "reward-file" and file_reward is not None and not trial.fault:
        recorded = trial.reward if trial.script_reward is None else trial.script_reward
        if recorded != file_reward or (trial.reward or 0) > file_reward:
            yield f"its reward is {trial.reward}, and its verifier's file says {file_reward}"
    elif imported and trial.reward == 1 and imported.rewards and 1 not in imported.rewards.values():
        yield "it passes, and none of its source's rewards is 1"

    if trial.challenge and trial.challenge.status == "failed" and trial.reward:
        yield f"its reward is {trial.reward}, and it failed the challenge"

    if imported and imported.format == "swebench":
        report = read("verifier/report.json")
        opposite_verdict = f'"resolved": {json.dumps(trial.reward != 1)}'
        if report and trial.reward is not None and opposite_verdict in report:
            yield f"its reward is {trial.reward}, and SWE-bench's report says otherwise"
    if trial.assertions:
        assertions_json = read("assertions.json")
        if assertions_json and not trial.steps:
            passed = sum(entry["status"] == "passed" for entry in json.loads(assertions_json))
            if passed != trial.assertions.passed:
                yield f"it counts {trial.assertions.passed} passed assertions, and lists {passed}"
    if shipped.calls and Usage.total(map(Usage.of, shipped.calls)) != trial.usage:
        yield "its usage is not the sum of its calls"
    if trial.label and ("SUCCESS" in trial.label) != (trial.reward == 1):
        yield f"its label {trial.label} contradicts its reward"


def _derived_differences(site: Path, contents: Contents, hashes: dict[str, str], *, with_pages: bool) -> Iterator[str]:
    """Recompute the index, and with `with_pages` every other derived file, and yield what differs from the site's."""
    metrics = SiteMetrics(site, contents)
    expected = {layout.CONTENTS}
    differing = []
    if with_pages:
        for name, content in render(site, contents, metrics):
            expected.add(name)
            if name != layout.INDEX and hashes.get(name) != hashlib.sha256(content).hexdigest():
                differing.append(name)
    else:
        for shipped in read_trials(site, contents):
            metrics.add(shipped)

    index = metrics.index.model_dump_json().encode()
    if hashlib.sha256(index).hexdigest() != hashes.get(layout.INDEX):
        stated = json.loads((site / layout.INDEX).read_bytes())
        figures = _json_differences(layout.INDEX + " ", stated, json.loads(index), needs_all_keys=with_pages)
        yield from islice(figures, _MAX_FIGURE_DIFFERENCES)
    if layout.SCHEMA in hashes and _is_from_another_pydantic(site / layout.SCHEMA):
        differing = [name for name in differing if name != layout.SCHEMA]
    for name in differing:
        yield f"{name} is not what the records give"
    if with_pages:
        for name in sorted(hashes.keys() - expected):
            if not name.startswith(("data/trials/", "data/artifacts/")):
                yield f"{name} does not come from the records"


def _is_from_another_pydantic(schema: Path) -> bool:
    """Return whether another version of pydantic wrote the schema file, so that it cannot be compared byte for byte."""
    return bool(json.loads(schema.read_bytes()).get("$comment", SCHEMA_COMMENT) != SCHEMA_COMMENT)


def _json_differences(location: str, stated: Any, computed: Any, *, needs_all_keys: bool) -> Iterator[str]:
    """Yield a message for each value in which two JSON documents differ.

    Without `needs_all_keys`, `stated` may lack keys, as an index written by an earlier version does.
    """
    if isinstance(stated, dict) and isinstance(computed, dict):
        keys = stated | computed if needs_all_keys else stated
        for key in keys:
            pair = stated.get(key, "nothing"), computed.get(key, "nothing")
            yield from _json_differences(f"{location}/{key}", *pair, needs_all_keys=needs_all_keys)
    elif isinstance(stated, list) and isinstance(computed, list) and len(stated) == len(computed):
        for position, pair in enumerate(zip(stated, computed, strict=True)):
            yield from _json_differences(f"{location}/{position}", *pair, needs_all_keys=needs_all_keys)
    elif not _is_same_value(stated, computed):
        yield f"{location} says {_abbreviate(stated)}, and the records give {_abbreviate(computed)}"


def _is_same_value(stated: object, computed: object) -> bool:
    """Compare two JSON values. Floats need only be close, because machines may round the last digits differently."""
    if isinstance(stated, float) and isinstance(computed, float):
        return math.isclose(stated, computed, abs_tol=1e-12)
    return stated == computed


def _abbreviate(value: object) -> str:
    if isinstance(value, list):
        return f"{len(value)} entries"
    return json.dumps(value)[:80]
