"""The commands that take a task from a codebase to a delivery."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fairtrial.cli.gates import Folders
from fairtrial.cli.options import (
    Allow,
    ApiKeyName,
    BaseUrl,
    Concurrency,
    ImageMap,
    Json,
    NoEngine,
    Provider,
    Runtime,
    given,
)

Repo = Annotated[Path, Argument(metavar="REPO", help="A codebase in Python, JavaScript, TypeScript or PHP.")]
Folder = Annotated[Path, Argument(metavar="PATH", help="A task's folder.")]
Output = Annotated[Path, Option("-o", "--out", "--output", metavar="DIR", help="A new or empty folder.")]
Leave = Annotated[list[str] | None, Option(metavar="GLOB", help="Leave these files of the codebase out.")]
Model = Option("-m", "--model", metavar="[PROVIDER/]MODEL")
MaxCost = Annotated[float | None, Option(metavar="USD", help="What this command may spend.")]


def mine(
    repo: Repo,
    limit: Annotated[int, Option("-l", metavar="N", help="How many.")] = 20,
    exclude: Leave = None,
    as_json: Json = False,
) -> None:
    """Rank a codebase's functions for stubbing."""
    from fairtrial.api import authoring as api
    from fairtrial.cli import pipeline_output

    pipeline_output.show_mining(found := api.mine(repo, limit=limit, exclude=exclude or ()), repo, as_json)
    raise typer.Exit(not found.candidates)


def new(
    repo: Repo,
    output: Output,
    more: Annotated[list[str] | None, Argument(metavar="", hidden=True)] = None,
    stub: Annotated[
        list[str] | None, Option(metavar="FILE:SYMBOL...", help="Take out these functions' or classes' bodies.")
    ] = None,
    change: Annotated[
        Path | None, Option(metavar="PATCH", help="A fix or feature with its tests, not yet applied.")
    ] = None,
    feature: Annotated[str | None, Option(metavar="TEXT", help="What --model is to write, as the solution.")] = None,
    test_command: Annotated[str | None, Option(metavar="CMD", help="How the tests are run. Default: a guess.")] = None,
    instruction: Annotated[Path | None, Option(metavar="FILE", help="Your own, in place of a draft.")] = None,
    anonymise: Annotated[
        list[str] | None, Option("--anonymise", "--anonymize", metavar="OLD=NEW", help="Rename an owner everywhere.")
    ] = None,
    exclude: Leave = None,
    public: Annotated[
        bool | None, Option("--public/--private", help="Whether the solution has been published.")
    ] = None,
    image: Annotated[str | None, Option(metavar="NAME", help="The base image.")] = None,
    setup: Annotated[
        list[str] | None, Option(metavar="CMD", help="Installs the dependencies, in place of our guess.")
    ] = None,
    model: Annotated[str | None, Model] = None,
    agent: Annotated[
        str, Option("-a", "--agent", metavar="AGENT", help="With --model, the agent that writes.")
    ] = "minimal",
    provider: Provider = None,
    base_url: BaseUrl = None,
    api_key_name: ApiKeyName = None,
    rounds: Annotated[int, Option(metavar="N", help="The most times that it may write and repair.")] = 3,
    max_cost: MaxCost = None,
    budget: Annotated[str | None, Option(metavar="N|TIME", help="For the gates.")] = None,
    runtime: Runtime = "auto",
    image_map: ImageMap = None,
    no_engine: NoEngine = False,
    as_json: Json = False,
) -> None:
    """Make a task from a codebase, and gate it."""
    options = given(dict(locals()), "more")
    options["stub"] = [*(stub or ()), *(more or ())]
    from fairtrial.api import authoring as api
    from fairtrial.cli import pipeline_output, progress

    with progress.Live():
        made = api.new_task(**options)
    pipeline_output.show_new(made, as_json)
    raise typer.Exit(not made.accepted)


def check(
    paths: Folders,
    model: Annotated[str, Model],
    provider: Provider = None,
    base_url: BaseUrl = None,
    api_key_name: ApiKeyName = None,
    max_cost: MaxCost = None,
    as_json: Json = False,
) -> None:
    """Have a model review tasks against the frozen rubric."""
    from fairtrial.api import pipeline as api
    from fairtrial.cli import pipeline_output

    reviews = api.check_task(
        paths, model, provider=provider, base_url=base_url, api_key_name=api_key_name, max_cost=max_cost
    )
    pipeline_output.show_reviews(reviews, as_json)
    raise typer.Exit(any(each.faults or not any(e.verdict for e in each.criteria.values()) for each in reviews))


def revise(
    path: Folder,
    reason: Annotated[str, Option(metavar="TEXT", help="Why it was changed.")],
    rework: Annotated[bool, Option("--rework", help="More than the instruction of a task that was too easy.")] = False,
    as_json: Json = False,
) -> None:
    """Keep a task's folder as its next revision, with the reason."""
    from fairtrial.api import pipeline as api
    from fairtrial.cli.text import say

    kept = api.revise(path, reason, rework=rework)
    say(
        kept.model_dump(mode="json"),
        f"Kept as {kept.name}, which changes {', '.join(kept.changed[:8]) or 'nothing'}.",
        as_json,
    )


def approve(
    paths: Folders,
    only: Annotated[
        list[str] | None, Option(metavar="PART,...", help="Of prompt, verifier, solution and rollouts.")
    ] = None,
    by: Annotated[str | None, Option(metavar="NAME", help="Who signs. Default: your login.")] = None,
    as_json: Json = False,
) -> None:
    """Record your sign-off on tasks, as they are now."""
    from fairtrial.api import pipeline as api
    from fairtrial.cli.text import say

    signed = api.approve(paths, only=only or (), by=by)
    lines = (f"{each.task}@{each.task_hash[:12]}: {each.by} signs off its {', '.join(each.parts)}" for each in signed)
    say({"tasks": [each.model_dump(mode="json") for each in signed]}, "\n".join(lines), as_json)


def calibrate(
    paths: Folders,
    agent: Annotated[str, Option("-a", "--agent", metavar="AGENT", help="As for `run`.")],
    model: Annotated[str | None, Model] = None,
    attempts: Annotated[int, Option("-k", "--n-attempts", metavar="N", help="Trials of each task, at most.")] = 5,
    min_rate: Annotated[float, Option(metavar="SHARE", help="The band's lower end.")] = 0,
    max_rate: Annotated[float, Option(metavar="SHARE", help="The band's upper end.")] = 0.4,
    confirm: Annotated[
        bool, Option("--confirm", help="Try each task that is in the band again, on fresh trials.")
    ] = False,
    provider: Provider = None,
    base_url: BaseUrl = None,
    api_key_name: ApiKeyName = None,
    effort: Annotated[str | None, Option(metavar="LEVEL", help="Reasoning effort.")] = None,
    max_turns: Annotated[int | None, Option(metavar="N", help="Model calls allowed in one trial.")] = None,
    max_cost: MaxCost = None,
    concurrency: Concurrency = None,
    allow: Allow = None,
    runtime: Runtime = "auto",
    image_map: ImageMap = None,
    no_engine: NoEngine = False,
    as_json: Json = False,
) -> None:
    """Find which tasks are hard enough for an agent."""
    options = given(dict(locals()))
    from fairtrial.api import calibration as api
    from fairtrial.cli import pipeline_output, progress

    with progress.Live():
        result = api.calibrate(**options)
    pipeline_output.show_calibration(result, as_json)
    raise typer.Exit(any(each.outcome != "in_band" for each in result.tasks))


def deliver(
    paths: Folders,
    output: Output,
    open_items: Annotated[
        list[str] | None, Option("--open-item", metavar="KIND,...", help="Ship with these listed as open, or `all`.")
    ] = None,
    title: Annotated[str, Option(metavar="TEXT", help="The batch's name.")] = "A batch of tasks",
    anonymise: Annotated[
        list[str] | None,
        Option("--anonymise", "--anonymize", metavar="OLD=NEW", help="Rename an owner in the edit history."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write tasks with their rollouts and reports."""
    from fairtrial.api import pipeline as api
    from fairtrial.cli import pipeline_output, progress

    with progress.Live():
        result = api.deliver(paths, output, open_items=open_items or (), title=title, anonymise=anonymise or ())
    pipeline_output.show_delivery(result, as_json)
    raise typer.Exit(bool(result.stopped_by))
