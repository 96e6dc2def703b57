"""What the commands that check and mend tasks print."""

from collections.abc import Sequence
from textwrap import indent

from fairtrial.cli.text import inert, reward_text, say, table
from fairtrial.records.base import counted
from fairtrial.records.gate import Defect, GateReport, Repair, TaskGates
from fairtrial.records.run import Regrading

_MAX_TRIALS = 10


def show_report(report: GateReport, as_json: bool) -> None:
    if as_json:
        say(report.model_dump(mode="json"), "", as_json)
        return
    for each in report.tasks:
        show_gates(each, in_full=len(report.tasks) == 1)
        for defect in each.open_defects:
            show_defect(defect, as_json)
    if len(report.tasks) > 1:
        rows = (
            (
                each.task,
                *(g.status.replace("not_measured", "-") for g in each.gates.values()),
                "yes" if each.accepted else "no",
            )
            for each in report.tasks
        )
        table(("task", *report.tasks[0].gates, "accepted"), rows)
        print(f"{sum(each.accepted for each in report.tasks)} of {len(report.tasks)} accepted. - is not measured.")


def show_gates(task: TaskGates, *, in_full: bool) -> None:
    marks = ["substitute image"] * bool(task.image and task.image.substitute)
    setting = ", ".join(filter(None, (task.posture, task.runtime, *marks)))
    lines = [f"{task.task}@{task.task_hash[:12]} ({setting}): {'accepted' if task.accepted else 'not accepted'}"]
    if task.accepted and (untried := sum(each.left_out for each in task.gates.values())):
        lines[0] += f", with {counted(untried, 'submission')} left untried"
    lines += [f"  The evidence is stale: {'; '.join(task.stale_reasons)}. Run `fairtrial gate` again."] * task.stale
    lines += [f"  {task.pin}"] * bool(task.pin)
    for name, gate in task.gates.items():
        is_notable = gate.status in ("fail", "warn") or gate.left_out or (name == "build" and gate.status != "pass")
        for each in gate.evidence if in_full or is_notable else ():
            head = f"  {name:9} {each.status.replace('_', ' '):13}"
            lines.append(head + indent(each.text(details=in_full), " " * len(head)).lstrip())
    print(inert("\n".join(lines)) + "\n")


def show_defect(defect: Defect, as_json: bool) -> None:
    trials = ", ".join(each[:14] for each in defect.trials[:_MAX_TRIALS]) + " and more" * (
        len(defect.trials) > _MAX_TRIALS
    )
    touched = f"It could have touched {counted(len(defect.trials), 'trial')}{': ' * bool(trials)}{trials}"
    sentence = (
        f"{defect.defect_id} of {defect.task} ({'open' if defect.open else 'closed'}): {defect.summary}\n  {touched}\n"
    )
    say(defect.model_dump(mode="json"), sentence, as_json)


def show_repairs(repairs: Sequence[Repair], as_json: bool) -> None:
    lines = (
        f"{each.task}: {each.status}: {each.summary}" + "".join(f"\n  wrote {f}" for f in each.files)
        for each in repairs
    )
    say({"tasks": [each.model_dump(mode="json") for each in repairs]}, "\n".join(lines), as_json)


def show_regrading(result: Regrading, as_json: bool) -> None:
    trials = result.trials
    if not as_json and (changed := [each for each in trials if each.reward != each.old_reward or each.reward is None]):
        rows = (
            (
                each.trial_id[:14],
                each.task,
                each.agent,
                reward_text(each.old_reward),
                reward_text(each.reward),
                each.reason,
            )
            for each in changed
        )
        table(("trial", "task", "agent", "was", "now", ""), rows)
    lost, won = (sum(each.flipped and (each.reward == 1) == passes for each in trials) for passes in (False, True))
    unmeasured = sum(each.reward is None for each in trials)
    sentence = (
        f"Of {counted(len(trials), 'trial')}, {lost} flip from pass to fail, {won} from fail to pass, and {unmeasured}"
        " could not be graded. The stored rewards stay; each trial has the new one under `regrades`."
    )
    say(result.model_dump(mode="json"), sentence, as_json)
