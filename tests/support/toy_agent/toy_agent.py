"""A harness as another package would provide it. The program that it runs is in `toy_cli/`."""

from pathlib import Path

from fairtrial.agents.base import INSTALL_FOLDER
from fairtrial.agents.cli_agent import CliAgent, LaunchCommand
from fairtrial.agents.harness import Harness, ToolCallFormat
from fairtrial.agents.logs.base import (
    JsonLinesLog,
    LogFormat,
    LogKind,
    ParsedLog,
    json_lines,
    skip_malformed,
    texts_with_suffix,
)


def kind_of_record(record):
    return LogKind.SESSION_FILE if "toy_event" in record else None


def read(files):
    log = ParsedLog(is_in_order=True)
    for number, record in enumerate(json_lines(texts_with_suffix(files, ".jsonl"))):
        with skip_malformed():
            turn = log.turn(number)
            if record["toy_event"] == "ran":
                log.add_tool_call(turn, number, "shell", {"shell_line": record["shell_line"]})
                log.add_tool_output(number, record["output"])
            elif record["toy_event"] == "finished":
                turn.texts.append(record["text"])
                log.problem = None
    return log


class Toy(CliAgent):
    name = "toy"
    default_version = "1.0.0"
    protocols = ("chat",)
    smoke_test = "python3 --version"
    log_folder = ".toy"
    read_log = read

    @classmethod
    def packages_for(cls, version):
        return Path(__file__).with_name("toy_cli")

    def launch(self, access):
        return LaunchCommand(
            ["python3", f"{INSTALL_FOLDER}/main.py", access.model], {"TOY_URL": access.base_url, "TOY_KEY": access.key}
        )


HARNESS = Harness(
    agent=Toy,
    log_format=LogFormat(lines=JsonLinesLog(kind_of_record, read)),
    tool_calls=ToolCallFormat(command_arguments=("shell_line",)),
    aliases=("toy-cli",),
    home_state_patterns=(r"\.toy",),
)
