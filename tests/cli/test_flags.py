"""Commands that do alike things take the same flags."""

import pytest
import typer

import fairtrial
from fairtrial.cli.main import app
from tests.support.bench import cli, cli_json

OUTPUT = {"-o", "--out", "--output"}
SELECTION = {"-i", "--include-task-name", "-x", "--exclude-task-name", "-l", "--n-tasks"}
RUNTIME = {"--runtime", "--image-map", "--no-engine", "--force-build", "--pass-env", "--timeout-multiplier", "-n"}


def commands_under(group, prefix=""):
    commands = {}
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            commands.update(commands_under(command, f"{prefix}{name} "))
        else:
            commands[prefix + name] = command
    return commands


COMMANDS = commands_under(typer.main.get_command(app))


def flags_of(name):
    return {spelling for parameter in COMMANDS[name].params for spelling in parameter.opts}


def commands_that_take_tasks():
    return {name for name, command in COMMANDS.items() if any(p.metavar == "PATH..." for p in command.params)}


def test_every_command_that_writes_takes_all_three_spellings_as_one_flag():
    writers = set()
    for name, command in COMMANDS.items():
        for parameter in command.params:
            if OUTPUT & set(parameter.opts):
                assert set(parameter.opts) == OUTPUT, name
                writers.add(name)
    assert writers >= {
        "pull",
        "gate",
        "demo",
        "export",
        "leak-map",
        "site",
        "deliver",
        "task new",
        "task from-swebench",
    }


def test_every_command_that_takes_tasks_can_select_among_them():
    assert {"run", "task vendor", "deliver"} <= commands_that_take_tasks()
    for name in (*commands_that_take_tasks(), "regrade", "task from-swebench"):
        assert flags_of(name) >= SELECTION, name


def test_every_command_that_runs_tasks_takes_the_runtime_flags():
    runners = {name for name in commands_that_take_tasks() if flags_of(name) & RUNTIME}
    assert runners >= {"run", "gate", "calibrate", "task vendor", "task harden"}
    for name in runners:
        assert flags_of(name) >= RUNTIME, name
    for name in ("run", "gate", "calibrate"):
        assert "--allow" in flags_of(name)


def test_every_command_and_flag_has_help_and_every_command_takes_json():
    for name, command in COMMANDS.items():
        assert command.help and "--json" in flags_of(name), name
        assert all(parameter.help or parameter.hidden for parameter in command.params), name


@pytest.mark.parametrize(
    "command",
    [
        "run",
        "gate",
        "upload",
        "calibrate -a nop",
        "deliver -o batch",
        "task vendor",
        "task harden",
        "task approve",
        "task check -m a-model --base-url http://127.0.0.1:1",
    ],
)
def test_the_selection_reaches_the_operation(local, command):
    local.task("tasks/calc")
    for flags, message in (("-x calc", "no task is left"), ("-i other", "no task is left"), ("-l 0", "-l must be")):
        done = cli(*command.split(), "tasks", *flags.split(), cwd=local.folder)
        assert done.returncode == 2 and message in done.stderr, done.stderr


def test_only_the_selected_tasks_are_signed_off(local):
    for name in ("a", "b", "c"):
        local.task(f"tasks/{name}")
    approvals = cli_json(
        "task", "approve", local.folder / "tasks", "--only", "prompt", "--by", "me", "-x", "a", "-l", 1
    )
    assert [approval["task"] for approval in approvals["tasks"]] == ["b"]
    assert [version.name for version in fairtrial.list_tasks()] == ["b"]
