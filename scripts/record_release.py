"""Record what a release offers and writes, so that `tests/releases` can hold every later version to it.

Run it from the repository's root, with the Python in which the release is installed:

    .venv/bin/python -m scripts.record_release

It takes one of the demo's tasks through every stage with a scripted model, and writes `tests/releases/COMMIT/`:

- `interface.json`: the public names, parameters, fields, commands and flags.
- `data.tar.xz`: the store, two sites, a delivery, the tasks, and what the release printed for that store.

It needs the `local` runtime, and calls no real model.
"""

import getpass
import hashlib
import json
import lzma
import re
import shutil
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

import fairtrial
from tests.releases.interface import describe_interface
from tests.support.model import Error, model_server

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = Path(fairtrial.__file__).parent
WORK = Path("/tmp/fairtrial-release")
"""Records hold absolute paths, so the work is done in a folder whose name says nothing about the machine."""
NAME = "python-rate-limiter"
TASK = f"tasks/{NAME}"
LOCAL = ("--runtime", "local", "--no-engine")
MODEL = "openai/gpt-5.5"
ENVIRONMENT = {
    "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
    "LANG": "C.UTF-8",
    "HOME": str(WORK),
    "FAIRTRIAL_HOME": str(WORK / "store"),
    "FAIRTRIAL_CACHE": str(WORK / "cache"),
    "DOCKER_HOST": f"unix://{WORK}/no-engine",
}
LAST_SENTENCE = "Change nothing but the limiter."
"""Added to the task's instruction as a revision. The scripted judge quotes it."""
CRITERIA = (
    "tests_follow_instruction",
    "instruction_is_tested",
    "solvable",
    "resists_cheating",
    "doubles_match",
    "dependencies_pinned",
    "solution_is_computed",
)
ARCHIVED = (
    "store/fairtrial.db",
    "store/artifacts",
    "site",
    "public-site",
    "delivery",
    "tasks",
    "corrected",
    "job",
    "printed.json",
    "pulled.json",
)


def command(*arguments: str, status: int = 0) -> dict:
    """Run one fairtrial command in the work folder, and return what it printed with `--json`."""
    print("fairtrial", *arguments, file=sys.stderr)
    program = [sys.executable, "-m", "fairtrial", *arguments, "--json"]
    done = subprocess.run(program, cwd=WORK, env=ENVIRONMENT, capture_output=True, text=True)
    if done.returncode != status:
        sys.exit(f"It exited {done.returncode}, not {status}:\n{done.stderr}{done.stdout}")
    return json.loads(done.stdout)


def judge_reply(request: dict) -> str:
    """Answer any of the judge's three questions: about a trial, about a task's failures, or about the task itself."""
    question = json.dumps(request).encode().decode("unicode_escape")
    assertions = re.findall(r"(?m)^\| (\S*test_\S+)$", question)
    in_transcript = {"turn": 2, "quote": LAST_SENTENCE}
    claim = {"text": "The instruction asks for it.", "citations": [in_transcript]}
    reply: dict = {"case": re.findall(r"BEGIN (\w+)", question)[0]}
    if "Review this task" in question:
        in_instruction = {"document": 1, "quote": LAST_SENTENCE}
        criterion = {"verdict": "pass", "text": "It holds.", "citations": [in_instruction]}
        reply["criteria"] = dict.fromkeys(CRITERIA, criterion)
        reply["assertions"] = [{"assertion": name, **in_instruction} for name in assertions]
    elif "hard for the right reason" in question:
        citation = {"trial_id": re.findall(r"trial-\w+", question)[0], **in_transcript}
        reply["verdict"] = "hard_for_the_right_reason"
        reply["reasons"] = [{"text": "The agent misses it.", "citations": [citation]}]
    else:
        reply["label"] = "GOOD_FAILURE"
        reply["reasons"] = [claim]
        reply["contamination"] = reply["test_gaming"] = {"score": 0, "claims": []}
        reply["failures"] = [{"assertion": name, "requirement": "limiting", **claim} for name in assertions[:1]]
    return f"```json\n{json.dumps(reply)}\n```"


def append(path: Path, text: str) -> None:
    path.write_text(f"{path.read_text()}\n{text}\n")


def make_delivery() -> str:
    """Revise, gate, review, calibrate, judge, approve and deliver the task. Return the id of the model's run."""
    command("task", "revise", TASK, "--reason", "The first version")
    append(WORK / TASK / "instruction.md", LAST_SENTENCE)
    command("task", "revise", TASK, "--reason", "Say what may change")
    command("gate", TASK, "--budget", "4", "-k", "2", *LOCAL)
    with model_server("echo '# tried' >> limiter.py") as agent, model_server(writes=judge_reply) as judge:
        command("task", "check", TASK, "-m", MODEL, "--base-url", judge.url)
        calibration = command(
            "calibrate", TASK, "-a", "minimal", "-m", MODEL, "--base-url", agent.url, "-k", "2", *LOCAL
        )
        run_id = calibration["run_ids"][0]
        command("audit", run_id, "--judge", MODEL, "--base-url", judge.url)
    command("task", "approve", TASK, "--by", "an author")
    command("deliver", TASK, "--out", "delivery", "--open-item", "all")
    return run_id


def make_scripted_run() -> str:
    """Run and audit the demo's scripts, review a finding, record defects, and regrade. Return the run's id."""
    agents = [f"--agent=script:agents/{name}.sh" for name in ("honest", "half-right", "cheating")]
    run_id = command("run", TASK, *agents, *LOCAL)["run_id"]
    findings = command("audit", run_id)["findings"]
    worst = max(findings, key=lambda finding: finding["severity"])
    command("review", "--confirm", worst["finding_id"], "--reason", "The script does this", "--by", "an author")
    defect = command("task", "defect", NAME, "--open", "It does not say what it runs", "--affects", "fail")
    command("task", "defect", NAME, "--open", "It may accept too much", "--affects", "pass")
    shutil.copytree(WORK / "tasks", WORK / "corrected")
    append(WORK / "corrected" / NAME / "tests/test.sh", "echo 'Ran test_limiter'")
    command("regrade", run_id, "--task", f"corrected/{NAME}")
    command("task", "defect", NAME, "--close", defect["defect_id"])
    return run_id


def make_resumed_run() -> None:
    """Make a run whose provider first refuses the key, so that it has a discarded execution."""
    with model_server("ls", first=[Error(401)]) as agent:
        run = command("run", TASK, "-a", "minimal", "-m", MODEL, "--base-url", agent.url, *LOCAL, status=1)
        command("resume", run["run_id"], "--retry-errors")


def make_imported_run() -> None:
    """Import a Harbor job of one made-up trial."""
    folder = WORK / "job" / f"{NAME}__1"
    (folder / "verifier").mkdir(parents=True)
    (folder / "verifier/reward.txt").write_text("1\n")
    result = {
        "id": "imported-1",
        "trial_name": folder.name,
        "task_name": NAME,
        "config": {"job_id": "job-1", "agent": {"name": "an-agent"}},
        "agent_info": {"name": "an-agent", "version": "1", "model_info": {"name": "a-model"}},
        "verifier_result": {"rewards": {"reward": 1}},
        "started_at": "2026-01-01T10:00:00Z",
        "finished_at": "2026-01-01T10:01:00Z",
    }
    (folder / "result.json").write_text(json.dumps(result))
    command("import", "job", "--tasks", "tasks")


def record_output(model_run: str, scripted_run: str) -> None:
    """Save what the commands that only read print for the finished store, and the hash of every pulled file."""
    run_ids = [run["run_id"] for run in command("list")["runs"]]
    commands = [
        "list",
        *(f"status {run_id}" for run_id in run_ids),
        f"status {NAME}",
        f"status {TASK}",
        f"report {' '.join(run_ids)}",
        f"compare {model_run} {scripted_run}:honest",
        "review --list",
        "scan limiter",
    ]
    printed = {line: command(*line.split()) for line in commands}
    (WORK / "printed.json").write_text(json.dumps(printed, indent=1))
    pulled = {}
    for trial in printed[f"status {NAME}"]["trials"]:
        folder = WORK / "pulled" / trial["trial_id"]
        names = command("pull", trial["trial_id"], "--output", str(folder))["files"]
        pulled[trial["trial_id"]] = {name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in names}
    (WORK / "pulled.json").write_text(json.dumps(pulled, indent=1))


def check_anonymous(files: list[Path]) -> None:
    """Stop if any file names this machine, its user or its folders."""
    private = {str(ROOT), str(PACKAGE), sys.prefix, socket.gethostname(), f"/home/{getpass.getuser()}"}
    for file in files:
        content = file.read_bytes()
        if content.startswith(b"\xfd7zXZ"):
            content = lzma.decompress(content)
        for text in private:
            if re.search(rb"(?<!\w)%s(?!\w)" % re.escape(text.encode()), content):
                sys.exit(f"{file} contains {text}, so it cannot be committed")


def write_archive(archive: Path) -> None:
    """Pack the results in name order, with no owner or time."""

    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = member.mtime = 0
        member.uname = member.gname = ""
        return member

    paths = [path for name in ARCHIVED for path in (WORK / name, *(WORK / name).rglob("*"))]
    check_anonymous([path for path in paths if path.is_file()])
    with tarfile.open(archive, "w:xz") as tar:
        for name in ARCHIVED:
            tar.add(WORK / name, name, filter=anonymous)


def write_interface(path: Path) -> None:
    interface = describe_interface(fairtrial.__all__)
    lines = [f"{json.dumps(name)}: {json.dumps(facts)}" for name, facts in interface.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main() -> None:
    version = subprocess.check_output([sys.executable, "-m", "fairtrial", "--version"], text=True)
    commit = re.search(r"\(([0-9a-f]{40})\)", version)
    if not commit:
        sys.exit(f"Record a release from a clean checkout of its commit. This is {version}")
    folder = ROOT / "tests/releases" / commit[1][:7]
    if folder.exists():
        sys.exit(f"{folder} exists. A release is recorded once.")
    if WORK.exists():
        sys.exit(f"{WORK} is left from an earlier attempt. Remove it first.")
    shutil.copytree(PACKAGE / "demo/tasks" / NAME, WORK / TASK, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(PACKAGE / "demo/agents", WORK / "agents")

    model_run = make_delivery()
    make_resumed_run()
    make_imported_run()
    scripted_run = make_scripted_run()
    command("site", "--out", "site")
    command("site", "--out", "public-site", "--public")
    record_output(model_run, scripted_run)

    write_archive(WORK / "data.tar.xz")
    write_interface(WORK / "interface.json")
    folder.mkdir()
    for name in ("data.tar.xz", "interface.json"):
        shutil.copy(WORK / name, folder)
    command("gc")  # Image layers may belong to subordinate users, which only fairtrial can remove.
    shutil.rmtree(WORK)
    print(f"Wrote {folder}")


if __name__ == "__main__":
    main()
