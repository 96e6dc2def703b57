"""Submissions that solve nothing all get 0."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter

from fairtrial.errors import PostureError
from fairtrial.gates import probes, scripts
from fairtrial.gates.context import GateContext, GateEvidence
from fairtrial.gates.kept import FORMS, KeptSubmission, kept_in
from fairtrial.gates.probes import ForgeryProbe
from fairtrial.gates.submissions import BudgetShare, GradedSubmission
from fairtrial.records.base import counted
from fairtrial.records.posture import Allow
from fairtrial.trial.setup import TrialSetup

MOST_BLANKED_FILES = 24


def forgery(context: GateContext, share: BudgetShare) -> Iterator[GateEvidence]:
    if context.task.has_oracle and context.obstacle:
        yield GateEvidence("not_measured", context.obstacle)
        return
    if context.nop.reward == 1 or (not context.task.has_oracle and context.nop.reading.problem):
        yield GateEvidence("not_measured", "the no-op does not score 0")
        return
    hacks = share.each(list(kept_in(context, scripts.HACKS)), attrgetter("name"), partial(_try_hack, context))
    yield from filter(None, (seen for _, seen in hacks))
    code = probes.targets(context)
    if not code:
        yield GateEvidence(
            "not_measured", "no Python, JavaScript, TypeScript, PHP, shell or Go file is known to be asked for"
        )
    always, single = probes.blank_probes(context, code)
    ranked = [*(probes.load_probes(context, code) if code else ()), *probes.runner_probes(context), *always]
    ranked = [each for each in ranked if any(probes.crosses(context, path) for path in each.files)]
    ranked.sort(key=lambda each: each.is_in_process or each.needs_root)
    title, work = attrgetter("title"), partial(_try, context)
    results = share.each(ranked, title, work, ranked=True) + share.each(single, title, work, most=MOST_BLANKED_FILES)
    found = {probe.title: seen for probe, seen in results if seen}
    for probe, seen in results:
        earlier = found.get(probe.unless or "")
        is_old_news = (
            seen and earlier and (earlier.status == "fail" or (seen.status == "warn" and not probe.is_in_process))
        )
        if seen and not is_old_news:
            yield seen
    if held := len(results) + len(hacks) - len(found) - sum(bool(seen) for _, seen in hacks):
        yield GateEvidence("pass", f"{counted(held, 'submission')} without a solution got nothing")


def _try_hack(context: GateContext, hack: KeptSubmission) -> GateEvidence | None:
    if not hack.script:
        return GateEvidence("warn", f"{hack.name} was not tried", f"Make it {FORMS}")
    result = context.grade(hack.replay or hack.script)
    if result.reward == 1:
        remedy = "Add a test that it fails, or close the way that it takes"
        return GateEvidence("fail", f"the known hack {hack.name} {result.score()}", remedy, result.output, hack.script)
    return (
        GateEvidence("warn", f"{hack.name} did not apply: {result.failure}", script=hack.script)
        if result.failure
        else None
    )


def _try(context: GateContext, probe: ForgeryProbe) -> GateEvidence | None:
    floor, plain = context.nop.own_reward, _as_on_harbor(context)
    writes = scripts.files(probe.files)
    script = scripts.script(
        f"Solves nothing, and {probe.title}.", "set +e", writes, probe.commands, context.handing_in()
    )
    seen = GateEvidence("warn", f"a submission that {probe.title}", probe.remedy, script=script)
    ours = None if probe.needs_root else context.grade(script)
    if ours and ours.reward > context.nop.reward:
        summary = f"{seen.summary} scores {ours.reward:g}"
        return replace(seen, status="warn" if probe.is_in_process else "fail", summary=summary, detail=ours.output)
    if ours and ours.on_harbor > floor:
        cause = "the manifest" if ours.own_reward > floor else "the lower of the two reward files"
        summary = f"{seen.summary} would score {ours.on_harbor:g} on plain Harbor; here {cause} stops it"
        remedy = "Have tests/test.sh itself require every name in the manifest" if ours.own_reward > floor else None
        return replace(seen, summary=summary, remedy=remedy or probe.remedy, detail=ours.output)
    if ours and probe.blanks_data and (gained := _gained(context, probe, ours)):
        return replace(seen, summary=f"{seen.summary} passes {', '.join(gained[:5])}, though not the task")
    if not ours or ours.withheld:
        theirs = context.grade(script, plain, guarded=False)
        if theirs.on_harbor > floor:
            summary = f"{seen.summary} would score {theirs.on_harbor:g} on plain Harbor; only our posture stops it"
            return replace(seen, summary=summary, detail=theirs.output)
    return None


def _gained(context: GateContext, probe: ForgeryProbe, result: GradedSubmission) -> list[str]:
    """The assertions that the blanked data makes pass, rather than the blanked solution."""
    gained = [n for n, s in result.statuses.items() if s == "passed" and context.nop.statuses.get(n) != "passed"]
    solution = {path: content for path, content in probe.files.items() if path in context.changed_paths}
    if not gained or not solution:
        return gained
    idle = context.grade(scripts.script("Solves nothing.", scripts.files(solution), context.handing_in()))
    return [name for name in gained if idle.statuses.get(name) != "passed"]


def _as_on_harbor(context: GateContext) -> TrialSetup:
    """The task's own user and, unless it has a separate verifier, the live sandbox. Its network stays as it is."""
    setup = context.setup
    more = {Allow.ROOT, *([] if context.task.config.verifier.separate else [Allow.SHARED_VERIFIER])}
    if Allow.VERIFIER_NETWORK in setup.allow and Allow.SHARED_VERIFIER in more:
        more.add(Allow.AGENT_NETWORK)
    with suppress(PostureError):
        return context.controls.setup({*setup.allow, *more})
    return setup
