"""The commands that check and mend tasks."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from fairtrial.cli.options import (
    STYLE,
    Allow,
    Concurrency,
    Exclude,
    Executor,
    ForceBuild,
    ImageMap,
    Include,
    Json,
    Limit,
    NoEngine,
    PassEnv,
    Paths,
    RayAddress,
    RunId,
    Runtime,
    TimeoutMultiplier,
    TrialId,
    given,
)
from fairtrial.errors import InputError

task = typer.Typer(help="Make and mend tasks.", **STYLE)
Folders = Annotated[list[str], Argument(metavar="PATH...", help="A task, or a folder of tasks.")]
_ONLY = "Only these gates: build, oracle, noop, sealed, stable, leak, forgery, strength, fairness."


def gate(
    paths: Paths,
    only: Annotated[list[str] | None, Option(metavar="GATE,...", help=_ONLY)] = None,
    budget: Annotated[
        str | None, Option(metavar="N|TIME", help="For each task: submissions to try, or a time such as 90s or 10m.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="For what is sampled (0).")] = None,
    deep: Annotated[bool, Option("--deep", help="Also mutate the oracle's changed lines.")] = False,
    repeats: Annotated[
        int | None, Option("-k", "--repeats", metavar="N", help="Runs of the oracle and of the no-op (3 to 10).")
    ] = None,
    pin: Annotated[bool, Option("--pin", help="First write tests/f2p.json and tests/p2p.json.")] = False,
    fresh: Annotated[bool, Option("--fresh", help="Measure again what is known of an unchanged task.")] = False,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Also write the result as JUnit XML.")] = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="DIR", help="Where to write the submissions that reproduce it.")
    ] = None,
    concurrency: Concurrency = None,
    include: Include = None,
    exclude: Exclude = None,
    limit: Limit = None,
    runtime: Runtime = "auto",
    allow: Allow = None,
    image_map: ImageMap = None,
    force_build: ForceBuild = None,
    no_engine: NoEngine = False,
    pass_env: PassEnv = None,
    timeout_multiplier: TimeoutMultiplier = None,
    executor: Executor = None,
    ray_address: RayAddress = None,
    as_json: Json = False,
) -> None:
    """Test tasks' graders, with no model."""
    options = given(dict(locals()), "junit")
    from fairtrial.api import gates as api
    from fairtrial.cli import gate_output, progress
    from fairtrial.gates.junit import as_junit

    if junit and (junit.is_dir() or not junit.absolute().parent.is_dir()):
        raise InputError(f"--junit {junit}: name a file, in a folder that exists")
    with progress.Live():
        report = api.gate(**options)
    gate_output.show_report(report, as_json)
    if junit:
        junit.write_bytes(as_junit(report))
    raise typer.Exit(not all(each.accepted and (each.pin or "pinned").startswith("pinned") for each in report.tasks))


def regrade(
    run_id: RunId,
    tasks: Annotated[list[str], Option("--task", metavar="PATH", help="The corrected task, or a folder of them.")],
    concurrency: Concurrency = None,
    as_json: Json = False,
) -> None:
    """Grade a run's submissions with a corrected verifier."""
    from fairtrial.api import gates as api
    from fairtrial.cli import gate_output, progress

    with progress.Live():
        result = api.regrade(run_id, tasks, concurrency=concurrency)
    gate_output.show_regrading(result, as_json)
    raise typer.Exit(all(each.reward is None for each in result.trials))


def _repair(operation: str, flags: dict[str, Any]) -> None:
    from fairtrial.api import gates as api
    from fairtrial.cli import gate_output, progress

    with progress.Live():
        repairs = getattr(api, operation)(**given(flags))
    gate_output.show_repairs(repairs, flags["as_json"])
    raise typer.Exit(any(each.status == "failed" for each in repairs))


@task.command()
def vendor(
    paths: Folders,
    runtime: Runtime = "auto",
    image_map: ImageMap = None,
    no_engine: NoEngine = False,
    pass_env: PassEnv = None,
    as_json: Json = False,
) -> None:
    """Fetch a verifier's tools once, to grade offline."""
    _repair("vendor", dict(locals()))


@task.command()
def harden(
    paths: Folders,
    runtime: Runtime = "auto",
    image_map: ImageMap = None,
    no_engine: NoEngine = False,
    pass_env: PassEnv = None,
    as_json: Json = False,
) -> None:
    """Strip a repository's future in the task's build."""
    _repair("harden", dict(locals()))


@task.command()
def keep(
    trial_id: TrialId,
    expect: Annotated[Literal["pass", "fail"], Option(help="pass: a correct solution. fail: a confirmed hack.")],
    folder: Annotated[Path | None, Option("--task", metavar="PATH", help="If not the folder that was run.")] = None,
    as_json: Json = False,
) -> None:
    """Add a trial's submission to its task, for the gates."""
    from fairtrial.api import gates as api
    from fairtrial.cli import gate_output

    gate_output.show_repairs([api.keep(trial_id, expect, task=folder)], as_json)


@task.command()
def defect(
    reference: Annotated[str, Argument(metavar="TASK", help="A task's name or folder.")],
    summary: Annotated[str | None, Option("--open", metavar="TEXT", help="What is wrong with its verifier.")] = None,
    affects: Annotated[Literal["pass", "fail", "all"], Option(help="Which verdicts it may have made wrong.")] = "all",
    assertion: Annotated[str | None, Option(metavar="NAME", help="The assertion at fault, if it is one.")] = None,
    close: Annotated[str | None, Option(metavar="DEFECT", help="The id of one that is mended.")] = None,
    as_json: Json = False,
) -> None:
    """Record a known defect of a verifier, or close one."""
    from fairtrial.api import gates as api
    from fairtrial.cli import gate_output

    if summary is not None and close is None:
        result = api.open_defect(reference, summary, affects=affects, assertion=assertion)
    elif close is not None and summary is None:
        result = api.close_defect(reference, close)
    else:
        raise InputError("give either --open TEXT or --close DEFECT; `fairtrial status TASK` lists the defects")
    gate_output.show_defect(result, as_json)
