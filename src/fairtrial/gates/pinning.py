"""Writing a task's manifest from what its oracle and no-op report."""

import math
import re
from pathlib import Path

from fairtrial.gates.attempts import Share
from fairtrial.gates.stable import repeated
from fairtrial.gates.subject import Subject
from fairtrial.tasks.manifest import CONFIG, F2P, P2P, write_manifest

PINNED = "pinned "
_DIGITS = re.compile(r"\d+")


def pin(subject: Subject, folder: Path) -> str:
    """What was done, which begins with PINNED if the task has its manifest. Unstable assertions are left out."""
    manifest = subject.task.manifest
    if manifest and (CONFIG in manifest.files or {"f2p.json", "p2p.json"} & _words(subject)):
        return f"{PINNED}already, in {' and '.join(manifest.files)}, which the verifier reads; it is left as it is"
    if subject.task.config.steps:
        return "nothing was pinned, since the task has several steps; a step's tests can have a manifest by hand"
    if not subject.task.has_oracle or subject.oracle.own_reward != 1:
        return "nothing was pinned, since that takes an oracle that passes"
    oracle, nop = (each.outcomes() for each in repeated(subject, Share(subject.bench, "", math.inf, math.inf)))
    steady = [name for name, seen in oracle.items() if set(seen) == {"passed"}]
    # Such as "is short (7 lines)", which another solution would not report.
    others = {_DIGITS.sub("", name) for name in subject.nop.statuses.keys() - subject.oracle.statuses.keys()}
    passed = [name for name in steady if name in subject.nop.statuses or _DIGITS.sub("", name) not in others]
    f2p = [name for name in passed if "passed" not in nop.get(name, ())]
    p2p = [name for name in passed if set(nop.get(name, ())) == {"passed"}]
    if not f2p + p2p:
        return "nothing was pinned, since the verifier reports no assertion; have it print TAP, or write CTRF or JUnit"
    write_manifest(folder, f2p, p2p)
    count = len(oracle) - len(f2p) - len(p2p)
    left = f"; {count} that are skipped, unstable or named after the solution are left out" * bool(count)
    return f"{PINNED}{len(f2p)} fail-to-pass and {len(p2p)} pass-to-pass assertions in {F2P} and {P2P}{left}"


def _words(subject: Subject) -> set[str]:
    return {name for name in ("f2p.json", "p2p.json") if any(name.encode() in e for e in subject.hidden.values())}
