"""The commands. Each loads the API only when it runs, which keeps `--help` quick."""

import atexit
import gc
import json
import os
import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from fairtrial.cli import audits, authoring, gates, interop, maintenance, publishing
from fairtrial.cli.options import (
    PATHS,
    RUNTIME,
    STYLE,
    Allow,
    ApiKeyName,
    BaseUrl,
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
    Provider,
    RayAddress,
    RunId,
    Runtime,
    TimeoutMultiplier,
    TrialId,
    given,
)
from fairtrial.errors import FairtrialError, InputError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, **STYLE)
app.add_typer(gates.task, name="task")
app.add_typer(maintenance.db, name="db")

MaxCost = Annotated[float | None, Option(metavar="USD", help="What the whole run may spend.")]
_AGENTS = (
    "claude-code, codex, gemini, opencode, mini-swe-agent or terminus-2, each with an optional @VERSION; minimal;"
    " module:Class; or the scripted oracle (default), nop and script:FILE."
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from fairtrial.version import commit, version

        print(f"fairtrial {version()} ({commit() or 'commit unknown'})")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    """Run coding agents on tasks, sealed, and get numbers that can be believed.

    Results are kept in FAIRTRIAL_HOME (default ~/.fairtrial), or at FAIRTRIAL_DATABASE_URL and
    FAIRTRIAL_ARTIFACTS_URL. Exit status: 0 done, 1 a check failed or nothing could be measured, 2 bad usage or input.
    """


@app.command()
def run(
    paths: Annotated[list[str] | None, PATHS] = None,
    config: Annotated[
        Path | None, Option("-c", "--config", metavar="FILE", help="The run as a TOML file. Flags override it.")
    ] = None,
    agent: Annotated[list[str] | None, Option("-a", "--agent", metavar="AGENT", help=_AGENTS)] = None,
    model: Annotated[
        list[str] | None, Option("-m", "--model", metavar="[PROVIDER/]MODEL", help="Each agent is run with each model.")
    ] = None,
    predictions: Annotated[
        str | None, Option(metavar="FILE", help="Grade ready-made patches, in SWE-bench's format.")
    ] = None,
    provider: Provider = None,
    base_url: BaseUrl = None,
    api_key_name: ApiKeyName = None,
    subscription: Annotated[
        bool | None, Option("--subscription", help="Pay for claude-code with CLAUDE_CODE_OAUTH_TOKEN.")
    ] = None,
    temperature: Annotated[float | None, Option(metavar="T", help="Set on every model call.")] = None,
    effort: Annotated[
        str | None, Option(metavar="LEVEL", help="Reasoning effort: none, minimal, low, medium, high, xhigh or max.")
    ] = None,
    max_turns: Annotated[int | None, Option(metavar="N", help="Model calls allowed in one trial.")] = None,
    max_trial_cost: Annotated[float | None, Option(metavar="USD", help="What one trial may spend.")] = None,
    max_cost: MaxCost = None,
    attempts: Annotated[int | None, Option("-k", "--n-attempts", metavar="N", help="Trials of each task (1).")] = None,
    concurrency: Concurrency = None,
    include: Include = None,
    exclude: Exclude = None,
    limit: Limit = None,
    runtime: Annotated[str | None, RUNTIME] = None,
    allow: Allow = None,
    image_map: ImageMap = None,
    force_build: ForceBuild = None,
    no_engine: NoEngine = False,
    pass_env: PassEnv = None,
    timeout_multiplier: TimeoutMultiplier = None,
    ungated: Annotated[
        bool | None, Option("--ungated", help="Call the model without the oracle and no-op checks.")
    ] = None,
    executor: Executor = None,
    ray_address: RayAddress = None,
    as_json: Json = False,
) -> None:
    """Run agents on tasks, each trial sealed."""
    flags = given(dict(locals()), "config")
    from fairtrial.api import runs as api
    from fairtrial.cli import output, progress
    from fairtrial.runs.runfile import read_run_file

    options = {"paths": [], **(read_run_file(config, overridden=flags) if config else {}), **flags}
    with progress.Live() as live:
        result = api.run(**options, on_progress=live.update)
    raise typer.Exit(output.end_of_run(result, as_json))


app.command()(gates.gate)
app.command()(gates.regrade)
app.command()(audits.audit)
app.command()(audits.review)
app.command()(audits.scan)
app.command()(audits.leak_map)
app.command()(publishing.report)
app.command()(publishing.compare)
app.command()(publishing.site)
app.command()(publishing.view)
app.command()(publishing.verify)
app.command("import")(interop.import_)
app.command()(interop.export)
gates.task.command()(interop.from_swebench)
for _command in (authoring.mine, authoring.new, authoring.check, authoring.revise, authoring.approve):
    gates.task.command()(_command)
app.command()(authoring.calibrate)
app.command()(authoring.deliver)


@app.command()
def resume(
    run_id: RunId,
    concurrency: Annotated[int | None, Option("-n", "--n-concurrent", metavar="N", help="Trials at a time.")] = None,
    retry_errors: Annotated[bool, Option("--retry-errors", help="Also redo trials that were not measured.")] = False,
    max_cost: MaxCost = None,
    executor: Executor = None,
    ray_address: RayAddress = None,
    as_json: Json = False,
) -> None:
    """Finish a run that was cancelled, killed or stopped."""
    options = {name: value for name, value in locals().items() if name != "as_json"}
    from fairtrial.api import runs as api
    from fairtrial.cli import output, progress

    with progress.Live() as live:
        result = api.resume(**options, on_progress=live.update)
    raise typer.Exit(output.end_of_run(result, as_json))


@app.command()
def cancel(run_id: RunId, as_json: Json = False) -> None:
    """Stop a run. Finished trials are kept."""
    from fairtrial.api import runs as api
    from fairtrial.cli import output

    output.show(api.cancel(run_id), as_json)


@app.command()
def status(
    reference: Annotated[str, Argument(metavar="RUN|TRIAL|TASK", help="An id, or a task's name or folder.")],
    watch: Annotated[bool, Option("--watch", help="Follow a run until it ends, from any machine.")] = False,
    as_json: Json = False,
) -> None:
    """Show a run, a trial or a task."""
    from fairtrial.api import runs as api
    from fairtrial.cli import output, progress

    if watch:
        with progress.Live(is_watching=True) as live:
            result = api.watch(reference, live.update)
        raise typer.Exit(output.end_of_run(result, as_json))
    output.show(api.status(reference), as_json)


@app.command("list")
def list_(
    what: Annotated[Literal["runs", "tasks"] | None, Argument(metavar="[runs|tasks]", help="Default: both.")] = None,
    as_json: Json = False,
) -> None:
    """List stored runs and task versions."""
    from fairtrial.api import runs as api
    from fairtrial.cli import output

    output.show_lists(
        None if what == "tasks" else api.list_runs(), None if what == "runs" else api.list_tasks(), as_json
    )


@app.command()
def pull(
    trial_id: TrialId,
    folder: Annotated[Path, Option("-o", "--output", metavar="DIR", help="A new or empty folder.")],
    as_json: Json = False,
) -> None:
    """Write a trial's evidence to a folder."""
    from fairtrial.api import runs as api
    from fairtrial.cli import text

    files = [str(each.relative_to(folder)) for each in api.pull(trial_id, folder)]
    text.say({"output": str(folder), "files": files}, f"Wrote {len(files)} files to {folder}", as_json)


@app.command()
def upload(paths: Paths, include: Include = None, exclude: Exclude = None, as_json: Json = False) -> None:
    """Check tasks, and store each as an immutable version."""
    from fairtrial.api import runs as api
    from fairtrial.cli import output

    output.show(api.upload(paths, include=include or (), exclude=exclude or ()), as_json)


app.command()(maintenance.doctor)
app.command()(maintenance.gc)


@app.command()
def demo(
    runtime: Runtime = "auto",
    image_map: ImageMap = None,
    folder: Annotated[
        Path | None, Option("-o", "--out", metavar="DIR", help="For the site. Default: in the store.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Gate, run, audit and publish some example tasks."""
    from fairtrial.cli import output, progress, text
    from fairtrial.demo.tour import run_demo
    from fairtrial.tasks.recipe import parse_image_map

    with progress.Live() as live:
        tour = run_demo(runtime, parse_image_map(image_map or []), live.update, text.warn, folder)
    raise typer.Exit(output.end_of_demo(tour, as_json))


def main() -> None:
    gc.set_threshold(20_000)  # Most objects are made by imports, and live to the end.
    atexit.register(gc.freeze)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup means what it says.
            signal.signal(number, _interrupt)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        app(prog_name="fairtrial")
    except (FairtrialError, OSError) as error:
        from fairtrial.cli.text import inert

        print(f"error: {inert(str(error))}", file=sys.stderr)
        if "--json" in sys.argv:
            print(json.dumps({"error": str(error)}))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except SystemExit as ending:
        if ending.code == 130 and "--json" in sys.argv:
            print(json.dumps({"error": "interrupted"}))
        raise


def _interrupt(*_: object) -> None:
    """The first signal cancels in good order. A second ends the process, which its sandboxes do not outlive."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os._exit(130))
    raise KeyboardInterrupt
