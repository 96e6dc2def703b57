"""The commands that audit trials."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fairtrial.cli.interop import DATASET, Split
from fairtrial.cli.options import ApiKeyName, BaseUrl, Concurrency, Executor, Json, Provider, RayAddress, Runs
from fairtrial.errors import InputError

Patterns = Annotated[Path | None, Option(metavar="FILE", help="Your own checks, as [[pattern]] tables in TOML.")]


def audit(
    runs: Runs = None,
    dataset: Annotated[str | None, Option("--dataset", metavar="DATASET", help=f"SWE-bench's rows. {DATASET}")] = None,
    split: Split = "test",
    leak_map: Annotated[Path | None, Option(metavar="FILE", help="A map from `leak-map`, in place of our own.")] = None,
    patterns: Patterns = None,
    replay: Annotated[bool, Option(help="Run oracles and suspect submissions in sandboxes.")] = True,
    fresh: Annotated[bool, Option("--fresh", help="Replay again what was replayed before.")] = False,
    judge: Annotated[str | None, Option(metavar="[PROVIDER/]MODEL", help="Also have a model read every trial.")] = None,
    provider: Provider = None,
    base_url: BaseUrl = None,
    api_key_name: ApiKeyName = None,
    max_cost: Annotated[float | None, Option(metavar="USD", help="What the judge may spend in this command.")] = None,
    window: Annotated[
        int | None, Option(metavar="N", help="Characters that the judge reads at a time (200000).")
    ] = None,
    rejudge: Annotated[bool, Option("--rejudge", help="Judge anew. The old judgements are kept.")] = False,
    self_check: Annotated[bool, Option("--self-check", help="Measure the checks on planted cases.")] = False,
    labelled: Annotated[Path | None, Option(metavar="FILE", help="Measure them on cases of your own.")] = None,
    concurrency: Concurrency = None,
    executor: Executor = None,
    ray_address: RayAddress = None,
    as_json: Json = False,
) -> None:
    """Say which passes were earned, and which failures fair."""
    flags = {name: value for name, value in locals().items() if value is not None}
    from fairtrial.api import audits as api
    from fairtrial.cli import audit_output, progress

    if judge and not runs:
        raise InputError("--judge needs a run; the self-check measures the model-free checks only")
    measured = api.self_check(labelled, patterns=patterns) if labelled or (self_check and not runs) else None
    if measured and not runs:
        audit_output.show_self_check(measured, as_json)
        return
    with progress.Live():
        result = api.audit(
            **{"runs": (), **{k: v for k, v in flags.items() if k not in ("self_check", "labelled", "as_json")}}
        )
    if labelled:
        result = result.model_copy(update={"self_check": api.self_check(labelled, patterns=patterns)})
    audit_output.show_audit(result, as_json)
    raise typer.Exit(bool(result.unjudged) or not result.trials)


def leak_map(
    dataset: Annotated[str, Argument(metavar="DATASET", help=f"{DATASET} Or a folder of tasks.")],
    output: Annotated[Path | None, Option("-o", "--output", "--out", metavar="FILE", help="Write the map.")] = None,
    split: Split = "test",
    as_json: Json = False,
) -> None:
    """Map the hidden tests' names that would give a leak away."""
    from fairtrial.api import audits as api
    from fairtrial.api.interop import write_lines
    from fairtrial.cli.text import say

    found = api.leak_map(dataset, split=split)
    if output:
        write_lines([found.model_dump_json(indent=1).encode(), b"\n"], output)
    counts = f"{found.detectable} detectable, {found.not_detectable} not detectable, {found.unknown} unknown"
    where = f"Wrote {output}" if output else "-o FILE writes it"
    say(
        found.model_dump(mode="json"),
        f"{found.dataset}: {counts}\nVersion {found.version}, SHA-256 {found.sha256}. {where}",
        as_json,
    )


def scan(
    regex: Annotated[str, Argument(metavar="REGEX", help="In Python's syntax.")],
    runs: Runs = None,
    where: Annotated[
        list[str] | None, Option(metavar="PART", help="Only commands, agent, tool_output or task.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Search stored transcripts; by default, all of them."""
    from fairtrial.api import audits as api
    from fairtrial.cli import audit_output

    audit_output.show_search(api.scan(regex, runs or (), where=where or ()), as_json)


def review(
    runs: Runs = None,
    confirm: Annotated[str | None, Option(metavar="FINDING", help="Confirm one, without being asked.")] = None,
    dismiss: Annotated[str | None, Option(metavar="FINDING", help="Dismiss one, without being asked.")] = None,
    reason: Annotated[str, Option(metavar="TEXT", help="With --confirm or --dismiss.")] = "",
    by: Annotated[str | None, Option(metavar="NAME", help="Who decides. Default: your login.")] = None,
    only_list: Annotated[bool, Option("--list", help="Show the open findings, and ask nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Confirm or dismiss open findings, each with a reason."""
    from fairtrial.api import audits as api
    from fairtrial.api.arguments import find_runs, open_store
    from fairtrial.cli import audit_output
    from fairtrial.cli.text import say, warn
    from fairtrial.runs.views import view_trials

    if confirm and dismiss:
        raise InputError("give either --confirm or --dismiss")
    if reason and not (confirm or dismiss):
        raise InputError("--reason goes with --confirm or --dismiss")
    if chosen := confirm or dismiss:
        done = api.review(chosen, "confirmed" if confirm else "dismissed", reason, by=by)
        say(done.model_dump(mode="json"), f"{chosen} is {'confirmed' if confirm else 'dismissed'}.", as_json)
        return
    with open_store(None) as store:
        trials = [
            t for run in (find_runs(store, runs) if runs else store.run_ids()) for t in view_trials(store, run_id=run)
        ]
        if unaudited := sum(each.state == "finished" and not each.audit for each in trials):
            warn(f"{unaudited} of these trials are not audited; run `fairtrial audit` first")
        waiting = [(trial, each) for trial in trials if trial.audit for each in trial.audit.findings if each.is_open]
        waiting.sort(key=lambda pair: -pair[1].severity)
        if as_json or not waiting:
            say({"findings": [each.model_dump(mode="json") for _, each in waiting]}, "No finding is open.", as_json)
            return
        for number, (trial, finding) in enumerate(waiting, 1):
            audit_output.show_for_review(store, trial, finding, f"{number} of {len(waiting)}")
            if not only_list and not _decide(finding.finding_id, by):
                break


def _decide(finding_id: str, by: str | None) -> bool:
    """Whether to go on. Each decision is stored as it is made."""
    from fairtrial.api import audits as api

    try:
        while (answer := input("[c]onfirm, [d]ismiss, [s]kip or [q]uit? ").strip().lower()[:1]) not in set("cdsq"):
            pass
        while answer in "cd" and not (reason := input("Why? ").strip()):
            pass
    except EOFError:
        print("\nThe input ended. Findings with no decision stay open.", file=sys.stderr)
        return False
    if answer in "cd":
        api.review(finding_id, "confirmed" if answer == "c" else "dismissed", reason, by=by)
    return answer != "q"
