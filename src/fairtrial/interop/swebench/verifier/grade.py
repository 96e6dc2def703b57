"""Grades a test log by swebench's own parsers and rules, which are in swebench.zip. It needs Python 3.10.

Usage: grade.py TESTS LOG OUTPUT. It writes reward.txt and ctrf.json to OUTPUT, unless the log shows a broken machine.
"""

import json
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

STATUSES = {"PASSED": "passed", "XFAIL": "other", "SKIPPED": "skipped"}


def main(tests: Path, log: Path, output: Path) -> None:
    sys.path.insert(0, str(tests / "swebench.zip"))
    from swebench.harness import grading

    f2p, p2p, facts = (json.loads((tests / name).read_bytes()) for name in ("f2p.json", "p2p.json", "instance.json"))
    spec = SimpleNamespace(**facts, FAIL_TO_PASS=f2p, PASS_TO_PASS=p2p)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", newline="") as text:
        text.write(log.read_bytes().decode(errors="replace"))
        text.flush()
        report = grading.get_eval_report(spec, {**facts, "model_patch": ""}, text.name, True)[spec.instance_id]
        found, _ = grading.get_logs_eval(spec, text.name)
    if report["infra_failure"]:
        sys.exit(f"the tests did not run: {report['infra_failure_reason']}")
    raw = {name: found[key] for name in f2p + p2p if (key := grading._resolve_case(name, found))}
    results = [{"name": n, "status": STATUSES.get(s, "failed"), "rawStatus": s.lower()} for n, s in raw.items()]
    document = {"reportFormat": "CTRF", "results": {"tool": {"name": "swebench"}, "tests": results}}
    (output / "ctrf.json").write_text(json.dumps(document, indent=1))
    (output / "reward.txt").write_text("1\n" if report["resolved"] else "0\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
