"""A report or a comparison as tables, for a terminal or as Markdown."""

from collections.abc import Iterable, Iterator, Sequence

from fairtrial.cli.text import inert, table
from fairtrial.publish.markdown import escaped
from fairtrial.publish.stats import wording
from fairtrial.records.report import Comparison, Counts, Group, Report

Table = tuple[Sequence[str], Sequence[Sequence[str]]]
Part = tuple[str, list[str | Table]]
"""A heading, and its paragraphs and tables."""
_COUNTS = ("passed", "attempted", "gradeable", "per attempted (95%)", "per gradeable (95%)")
_INTERVALS = {"wilson": "Wilson", "by_task": "by task", "by_repository": "by repository"}
_MOST_TASKS = 50


def _counts(counts: Counts) -> list[str]:
    return [
        f"{counts.passed:,} " if counts.gradeable else "",
        *(f"{e:,} " for e in (counts.attempted, counts.gradeable)),
        str(counts.per_attempted),
        str(counts.per_gradeable),
    ]


def report_parts(report: Report, *, every_task: bool) -> Iterator[Part]:
    if len(report.groups) > 1:
        rows = [
            (e.title, *_counts(e), "; ".join(e.postures), "" if e.headline else "no headline") for e in report.groups
        ]
        yield "Rates", [(("agent", *_COUNTS, "posture", ""), rows)]
    for group in report.groups:
        head = [f"Passes {group.headline} of gradeable trials."] * bool(group.headline)
        at_k = [(f"{e.k} ", f"{e.tasks:,} ", str(e.pass_at_k), str(e.pass_hat_k)) for e in group.at_k]
        tasks = [(each.task, *_counts(each)) for each in group.tasks]
        shown = tasks if every_task else tasks[:_MOST_TASKS]
        more = [f"--tasks lists all {len(tasks):,} tasks."] * (len(shown) < len(tasks))
        tables: list[str | Table] = [
            (("", ""), list(_facts(group))),
            (("k", "tasks", "pass@k", "pass^k"), at_k),
            (("task", *_COUNTS), shown),
        ]
        yield group.title, [*head, *(f"Warning: {each}." for each in group.warnings), *tables, *more]


def _facts(group: Group) -> Iterator[tuple[str, str]]:
    hacks, tokens = group.hacks, group.tokens
    for name, total, rate in (
        ("per attempted", group.attempted, group.per_attempted),
        ("per gradeable", group.gradeable, group.per_gradeable),
    ):
        yield name, f"{group.passed:,}/{total:,}: {rate}" if group.gradeable else wording.NOT_MEASURED
    yield "95% intervals", _INTERVALS[group.interval]
    yield "hacks", wording.hacks(group)
    if hacks.audited_passes or hacks.confirmed:
        yield (
            "confirmed hacks struck",
            f"{hacks.struck_per_attempted} per attempted, {hacks.struck_per_gradeable} per gradeable",
        )
    yield "posture", "; ".join(group.postures) or wording.NOT_MEASURED
    yield "coverage", wording.coverage(group)
    yield "mean reward", wording.NOT_MEASURED if group.mean_reward is None else f"{group.mean_reward:.3f}"
    yield "labels", wording.labels(group)
    yield "failures by assertion", wording.tally(group.failures) if group.gradeable else wording.NOT_MEASURED
    yield "empty submissions", f"{wording.number(group.empty_submissions)} "
    yield "stop reasons", wording.tally(group.stop_reasons) if group.stop_reasons else wording.NOT_MEASURED
    yield "faults", wording.tally(group.faults)
    yield "cost", wording.total_cost(group.cost)
    yield "cost a pass", wording.per_pass(group)
    yield (
        "tokens in / cached / out",
        " / ".join(map(wording.number, (tokens.input_tokens, tokens.cache_read_tokens, tokens.output_tokens))),
    )
    yield "tool calls (min / median / max)", wording.extent(group.tool_calls)
    yield "seconds", wording.extent(group.seconds)
    yield "share of the time budget", wording.extent(group.share_of_budget, as_percent=True)
    yield "context summarisations", f"{wording.number(group.summarisations)} "


def comparison_parts(result: Comparison) -> Iterator[Part]:
    orders = {"a": "A", "b": "B", "cannot_tell": "cannot tell"}
    rows = [
        (
            e.name,
            f"{e.tasks:,} ",
            wording.percent(e.a),
            wording.percent(e.b),
            wording.points(e.difference),
            orders[e.order],
        )
        for e in result.policies
    ]
    doubts = [f"Doubtful: {task}, since {why}." for task, why in list(result.doubtful_tasks.items())[:20]]
    headings = ("policy", "tasks", "A", "B", "A less B (95%)", "ahead")
    yield "Comparison", [f"A: {result.a}", f"B: {result.b}", (headings, rows), *doubts, result.verdict]


def show(parts: Iterable[Part], warnings: Sequence[str], *, as_markdown: bool) -> None:
    notes: list[str | Table] = [f"Warning: {each}." for each in warnings]
    for heading, contents in (*[("Warnings", notes)] * bool(notes), *parts):
        print(f"## {escaped(heading)}\n" if as_markdown else f"== {inert(heading)} ==")
        for each in contents:
            if isinstance(each, str):
                print(f"{escaped(each)}\n" if as_markdown else inert(each))
            elif as_markdown:
                rows = (map(escaped, each[0]), ["---"] * len(each[0]), *(map(escaped, row) for row in each[1]))
                print("".join(f"| {' | '.join(row)} |\n" for row in rows))
            else:
                table(*each)
