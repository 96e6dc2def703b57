"""The commands that report results, publish them, and check what was published."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from fairtrial.cli.options import Json, Runs

Markdown = Annotated[bool, Option("--markdown", "--md", help="Print Markdown.")]
Cluster = Annotated[Literal["task", "repository"], Option(help="What counts as one draw in an interval.")]
Public = Annotated[bool, Option("--public", help="Leave out hidden tests, solutions and what would reveal them.")]
_SIDE = "A run, or RUN:NAME for one of its agents or models."


def report(
    runs: Runs = None,
    by: Annotated[Literal["agent,model", "agent", "model"], Option(help="What makes a group.")] = "agent,model",
    cluster: Cluster = "task",
    k: Annotated[list[int] | None, Option("-k", metavar="N", help="Give pass@N and pass^N.")] = None,
    tasks: Annotated[bool, Option("--tasks", help="List every task, however many.")] = False,
    markdown: Markdown = False,
    as_json: Json = False,
) -> None:
    """Give rates with their intervals, cost and effort."""
    from fairtrial.api import reports as api
    from fairtrial.cli import report_output

    result = api.report(runs or (), by=by, cluster=cluster, k=k or ())
    if as_json:
        print(json.dumps(result.model_dump(mode="json"), indent=2))
    else:
        report_output.show(
            report_output.report_parts(result, every_task=tasks or markdown), result.warnings, as_markdown=markdown
        )
    raise typer.Exit(not any(each.gradeable for each in result.groups))


def compare(
    a: Annotated[str, Argument(metavar="A", help=_SIDE)],
    b: Annotated[str, Argument(metavar="B", help=_SIDE)],
    markdown: Markdown = False,
    as_json: Json = False,
) -> None:
    """Say which of two agents is ahead, if that can be told."""
    from fairtrial.api import reports as api
    from fairtrial.cli import report_output

    result = api.compare(a, b)
    if as_json:
        print(json.dumps(result.model_dump(mode="json"), indent=2))
    else:
        report_output.show(report_output.comparison_parts(result), result.warnings, as_markdown=markdown)
    raise typer.Exit(result.difference.rate is None)


def site(
    output: Annotated[Path, Option("-o", "--out", "--output", metavar="DIR", help="A new folder, or an earlier site.")],
    runs: Runs = None,
    title: Annotated[str, Option(metavar="TEXT", help="The site's name.")] = "Results",
    public: Public = False,
    cluster: Cluster = "task",
    as_json: Json = False,
) -> None:
    """Build a static site of runs; by default, of all."""
    from fairtrial.api import publishing as api
    from fairtrial.cli.text import say, warn
    from fairtrial.records.base import counted

    built = api.site(runs or (), output=output, title=title, public=public, cluster=cluster)
    for each in built.warnings:
        warn(each)
    lines = [f"Wrote {counted(built.trials, 'trial')} to {built.output}; its SHA-256 is {built.sha256}"]
    lines += [f"Left out: {what} ({count:,})" for what, count in built.left_out.items()]
    say(built.model_dump(mode="json"), "\n".join([*lines, f"Look at it: fairtrial view {output}"]), as_json)


def view(
    what: Annotated[
        list[str] | None, Argument(metavar="[DIR|RUN...]", help="A site, or runs. Default: all runs.")
    ] = None,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="Default: any that is free.")] = 0,
    as_json: Json = False,
) -> None:
    """Serve a site on this machine alone, until Ctrl-C."""
    import sys

    from fairtrial.cli.text import say
    from fairtrial.publish.site.serving import serve

    with tempfile.TemporaryDirectory() as scratch:
        if what and len(what) == 1 and (Path(what[0]).exists() or not what[0].startswith("run-")):
            folder = Path(what[0])
        else:
            from fairtrial.api import publishing as api

            api.site(what or (), output=(folder := Path(scratch, "site")))
        with serve(folder, port) as server, suppress(KeyboardInterrupt):
            url = f"http://127.0.0.1:{server.server_port}/"
            say({"url": url}, f"Serving at {url} until Ctrl-C.", as_json)
            sys.stdout.flush()
            server.serve_forever()


def verify(
    folder: Annotated[Path, Argument(metavar="DIR", help="A site or a delivery.")], as_json: Json = False
) -> None:
    """Check a site's or a delivery's hashes and figures."""
    from fairtrial.api import publishing as api
    from fairtrial.cli.text import say
    from fairtrial.records.base import counted

    result = api.verify(folder)
    lines = [f"  {each}" for each in result.differences[:100]] + ["  ... --json has them all"] * (
        len(result.differences) > 100
    )
    if result.ok:
        lines.append(
            f"Verified {counted(result.files, 'file')} and {counted(result.trials, 'trial')}:"
            f" {'; '.join(result.checked)}."
        )
    else:
        lines.append(f"Not verified: {counted(len(result.differences), 'difference')}.")
    lines += [f"Its SHA-256 is {result.sha256}"] * bool(result.sha256)
    lines += ["This cannot prove:", *(f"  {each}" for each in result.cannot_prove)]
    say(result.model_dump(mode="json"), "\n".join(lines), as_json)
    raise typer.Exit(not result.ok)
