"""Operations that add trials up."""

from collections.abc import Sequence
from typing import get_args

from fairtrial.api.arguments import PathLike, find_id, find_runs, open_store
from fairtrial.audits.summary import CONTROLS
from fairtrial.errors import InputError
from fairtrial.publish.site.loading import caveats_of, rows_of
from fairtrial.publish.stats import comparing
from fairtrial.publish.stats.groups import by_agent, summarise
from fairtrial.records.report import Cluster, Comparison, GroupBy, Report, TrialRow
from fairtrial.store.store import Store


def report(
    runs: str | Sequence[str],
    *,
    by: GroupBy = "agent,model",
    cluster: Cluster = "task",
    k: Sequence[int] = (),
    home: PathLike | None = None,
) -> Report:
    """Rates with 95% intervals, cost and effort, for each agent and model. `k` chooses the pass@k that are given."""
    for flag, value, choices in (("--by", by, get_args(GroupBy)), ("--cluster", cluster, get_args(Cluster))):
        if value not in choices:
            raise InputError(f'{flag} takes {" or ".join(choices)}; not "{value}"')
    if not all(isinstance(each, int) and each >= 1 for each in k):
        raise InputError("-k must be 1 or more")
    warnings: list[str] = []
    with open_store(home) as store:
        run_ids = find_runs(store, runs)
        rows = [row for each in run_ids for row in rows_of(store, each, warnings.append)]
    if cluster == "repository" and (alone := {each.task for each in rows if not each.repository}):
        warnings.append(f"tasks that name no repository count as one each: {len(alone):,}, such as {min(alone)}")
    groups = summarise(rows, by=by, cluster=cluster, ks=k)
    return Report(run_ids=tuple(run_ids), groups=tuple(groups), warnings=tuple(warnings))


def compare(a: str, b: str, *, home: PathLike | None = None) -> Comparison:
    """The paired difference of two agents on their common tasks. Each is `RUN`, or `RUN:NAME` for one of several."""
    warnings: list[str] = []
    with open_store(home) as store:
        (one, first), (other, second) = (_side(store, each, warnings) for each in (a, b))
        if first[0].trial_id == second[0].trial_id:
            raise InputError("both sides are the same trials; name two runs, or two agents as RUN:NAME")
        result = comparing.compare((one, other), (first, second), caveats_of(store, [*first, *second]))
    return result.model_copy(update={"warnings": (*dict.fromkeys(warnings), *result.warnings)})


def _side(store: Store, reference: str, warnings: list[str]) -> tuple[str, list[TrialRow]]:
    run, _, name = reference.partition(":")
    run_id = find_id(store, "run", run)
    groups = by_agent(rows_of(store, run_id, warnings.append))
    exact = [
        title for title, rows in groups.items() if name in (title, rows[0].agent.name, rows[0].agent.model or title)
    ]
    chosen = exact or [title for title in groups if name in title]
    if not name:
        chosen = [title for title in chosen if groups[title][0].agent.name not in CONTROLS] or chosen
    if len(chosen) != 1:
        raise InputError(
            f"{reference} must stand for one agent, as {run}:NAME; the run has"
            f" {'; '.join(groups) or 'no finished trial'}"
        )
    return f"{chosen[0]} in {run_id}", groups[chosen[0]]
