"""`task batch` makes gated tasks from a codebase's commits and functions, and says why the others fell out."""

import subprocess
from dataclasses import replace

import pytest

import fairtrial
from fairtrial.authoring.assembly import RejectedCandidateError
from fairtrial.authoring.batch.duplicates import DuplicateFilter, are_alike, solution_lines
from fairtrial.authoring.batch.journal import JournalEntry, open_journal
from fairtrial.authoring.codebase import File
from fairtrial.authoring.drafting import TaskDrafter
from fairtrial.authoring.repository import open_repository
from fairtrial.authoring.scrubbing import Anonymiser
from fairtrial.cli.pipeline_output import show_batch
from fairtrial.gates.context import GateEvidence
from fairtrial.gates.registry import GATES, Gate
from fairtrial.records.pipeline import CandidateOutcome
from fairtrial.tasks.task import load_task
from tests.authoring.test_new import UNITTEST
from tests.support.authoring import answering, model_for_jobs, writing
from tests.support.tasks import GIT, write_files

OPTIONS = {"runtime": "local", "budget": 0, "test_command": UNITTEST}
# The tests name only `main`, which is too short to be a candidate.
SHOP = """
def main(words):
    return COMMANDS[words[0]](words[1:])

def _total(prices):
    total = 0
    for price in prices:
        if price == "gift":
            total += _wrapping(price)
        cents = _cents(price)
        total += cents
    return total

def _cents(price):
    whole, _, part = price.partition(".")
    return int(whole) * 100 + int(part)

def _wrapping(price):
    return len(price)

def _refund(orders):
    refunded = []
    for order in orders:
        if order:
            refunded.append(order)
    return refunded

COMMANDS = {"total": _total}
"""
COUNT = 'def count(items):\n    """How many."""\n    return len(items)\n\nCOMMANDS["count"] = count\n'


def check(name, words, expected):
    body = f"    def test_{name}(self):\n        self.assertEqual(shop.main({words}), {expected})\n"
    return {f"tests/test_{name}.py": f"import unittest, shop\n\nclass T(unittest.TestCase):\n{body}"}


def commit(repo, message, files):
    write_files(repo, files)
    subprocess.run(
        f"git init -q . && git add -A && {GIT} commit -qF -", shell=True, cwd=repo, input=message.encode(), check=True
    )


@pytest.fixture
def shop(tmp_path):
    return shop_with_history(tmp_path / "shop")


def shop_with_history(repo):
    commit(repo, "Start", {"shop.py": SHOP, **check("total", ["total", "1.50", "2.25"], 375)})
    message = "Add a count command\n\nSigned-off-by: Ann <ann@example.com>"
    commit(repo, message, {"shop.py": SHOP + COUNT, **check("count", ["count", "a", "b"], 2)})
    commit(repo, "Tidy up", {"shop.py": f"{SHOP}{COUNT}TIDY = True\n", **check("none", ["total"], 0)})
    commit(repo, "Document it", {"README": "A shop.\n"})
    return repo


def drafted(files, symbols=()):
    tree = {path: File(text.encode()) for path, text in files.items()}
    drafter = TaskDrafter("shop", Anonymiser([]), print, UNITTEST, None, ["pip install -r deps.txt"], (), (), None)
    return drafter.from_stubs("shop", tree, symbols)


@pytest.mark.slow
def test_a_batch_is_resumed_until_its_candidates_run_out(local, shop, tmp_path, capsys):
    out = shop / "tasks"
    options = {**OPTIONS, "setup": ["echo installed > /opt/dependency", "ls *.py"]}
    first = fairtrial.task_batch(shop, out, count=1, only="history", **options)
    assert [outcome.reason for outcome in first.rejected] == ["no test fails without the solution and passes with it"]
    batch = fairtrial.task_batch(shop, out, count=5, only="history,stubs", **options)
    assert batch.tasks[:1] == first.tasks
    assert batch.rejected[:1] == first.rejected
    assert [(source.tried, source.accepted) for source in batch.sources] == [(2, 1), (1, 1)]

    from_commit, from_stubs = (load_task(out / task.path) for task in batch.tasks)
    assert {path.name for path in out.iterdir()} == {".batch", from_commit.folder.name, from_stubs.folder.name}
    assert from_commit.config.metadata.fairtrial.source.public
    starter = (from_stubs.folder / "environment/app/shop.py").read_text()
    assert ("partition" in starter, "return len(price)" in starter) == (False, True)
    assert not (from_stubs.folder / "environment/app/tasks").exists()
    assert (from_stubs.folder / "environment/Dockerfile").read_text().count("dependency\nCOPY app/ ./\nRUN ls")
    assert all("gates" not in [item.kind for item in task.open_items] for task in fairtrial.status(out).tasks)

    assert fairtrial.task_batch(shop, out, count=5, only="history,stubs", **options).environment_sec is None
    show_batch(batch, as_json=False)
    assert "1 no test fails without the solution" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("use", ["", "    total += _fee()\n"], ids=["unused", "used by an older function"])
def test_a_commit_whose_tests_only_need_a_new_function_to_exist_is_rejected(local, tmp_path, use):
    repo = tmp_path / "shop"
    commit(repo, "Start", {"shop.py": SHOP, **check("total", ["total", "1.50"], 150)})
    code = SHOP.replace("    return total\n", f"{use}    return total\n")
    code += "FEES = []\ndef add_fee(cents):\n    FEES.append(cents)\n\ndef _fee():\n    return sum(FEES)\n"
    (test,) = check("total", ["total", "1.50"], 150).values()
    commit(repo, "Add fees", {"shop.py": code, "tests/test_total.py": f"{test}        shop.add_fee(0)\n"})
    batch = fairtrial.task_batch(repo, tmp_path / "out", only="history", **OPTIONS)
    (rejected,) = batch.rejected
    assert (batch.tasks, rejected.reason) == ((), "the tests check too little of it")
    assert "add_fee" in rejected.detail


@pytest.mark.slow
def test_a_commit_whose_tests_miss_most_mistakes_in_it_is_rejected(local, tmp_path):
    repo = tmp_path / "shop"
    commit(repo, "Start", {"shop.py": SHOP, **check("total", ["total", "1.50"], 150)})
    rates = "".join(f"        '{land}': {rate},\n" for rate, land in enumerate("abcdefg", 20))
    code = f"{SHOP}def tax(land):\n    return {{\n{rates}    }}[land]\n"
    (test,) = check("total", ["total", "1.50"], 150).values()
    commit(repo, "Add tax", {"shop.py": code, "tests/test_total.py": f"{test}        assert shop.tax('a') == 20\n"})
    (rejected,) = fairtrial.task_batch(repo, tmp_path / "out", only="history", **OPTIONS).rejected
    assert rejected.reason == "the tests check too little of it"
    assert "small mistakes" in rejected.detail


@pytest.mark.slow
def test_a_bug_is_one_that_a_test_catches_and_a_slow_test_file_about_other_code_is_not_run(local, shop, tmp_path):
    slow = "import time, unittest\n\nclass T(unittest.TestCase):\n    def test_slow(self):\n        time.sleep(3)\n"
    commit(shop, "Add a slow test", {"tests/test_slow.py": slow})
    (made,) = fairtrial.task_batch(shop, tmp_path / "out", count=1, only="bugs", **OPTIONS).tasks
    task = load_task(tmp_path / "out" / made.path)
    assert made.solution_lines == 1 and "1 bug" in task.instruction and "def _total(prices)" in task.instruction
    assert "tests/test_slow.py" in (task.folder / "tests/replaced.txt").read_text()
    assert not (task.folder / "tests/files/tests/test_slow.py").exists()
    assert (task.folder / "environment/app/tests/test_slow.py").exists()
    assert "leaves out 1 test file" in str(fairtrial.status(task.folder).pipeline.open_items)
    assert any("test_total" in name for name in task.manifest.fail_to_pass)


@pytest.mark.slow
def test_a_setup_that_needs_the_code_is_not_shared(local, tmp_path):
    repo = write_files(tmp_path / "shop", {"unused.py": SHOP, "shop.py": "def main(words):\n    return 0\n"})
    commit(repo, "Start", check("none", [], 0))
    batch = fairtrial.task_batch(f"file://{repo}", tmp_path / "out", setup=["ls *.py"], **OPTIONS)
    assert [source.found for source in batch.sources] == [0, 0, 0, 0]
    assert any("each task installs them for itself" in warning for warning in batch.warnings)


@pytest.mark.slow
def test_a_model_repairs_the_environment_and_writes_the_feature_that_it_proposed(local, shop, tmp_path):
    feature = "Add a first command to shop.py, which returns the first of its words."
    first = "echo 'COMMANDS[\"first\"] = lambda words: %s' >> shop.py"
    written = {".brief/instruction.md": feature, **check("first", ["first", "a", "b"], "'a'")}
    jobs = [
        answering({"setup": ["true"]}),
        answering([feature]),
        f"{first % 'words[0]'}; {writing(written)}",
        first % "next(iter(words))",
    ]
    with model_for_jobs(*jobs) as server:
        options = {**OPTIONS, "setup": ["false"], "only": "model", "model": "scripted", "base_url": server.url}
        batch = fairtrial.task_batch(shop, tmp_path / "out", count=1, **options)
    (made,) = batch.tasks
    assert (made.source, made.candidate, made.draft, batch.usage.calls) == ("model", feature, False, 8)
    task = load_task(tmp_path / "out" / made.path)
    assert task.config.metadata.fairtrial.source.public is False
    assert "RUN true" in (task.folder / "environment/Dockerfile").read_text()
    assert list((task.folder / "solution/alternatives").iterdir())

    # The repair is remembered, so the batch goes on without the model.
    options = {**OPTIONS, "setup": ["false"], "only": "stubs"}
    assert len(fairtrial.task_batch(shop, tmp_path / "out", count=2, **options).tasks) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"setup": ["false"]}, "does not build.*--setup"),
        ({"test_command": "python3 -m absent"}, "absent.*--test-command"),
    ],
)
def test_an_environment_that_does_not_work_says_what_to_pass(local, shop, tmp_path, options, message):
    with pytest.raises(fairtrial.FairtrialError, match=f"(?s){message}"):
        fairtrial.task_batch(shop, tmp_path / "out", **OPTIONS | options)


@pytest.mark.slow
def test_a_commits_message_is_the_draft_instruction(local, shop, tmp_path):
    made = fairtrial.new_task(shop, tmp_path / "task", commit="HEAD~2", **OPTIONS)
    assert (made.accepted, made.draft, made.fail_to_pass, made.pass_to_pass) == (True, True, 1, 1)
    instruction = load_task(tmp_path / "task").instruction
    assert "Add a count command" in instruction
    assert "def count(items):" in instruction
    assert "ann@" not in instruction


def test_a_folder_inside_a_repository_has_its_own_history(tmp_path):
    commit(tmp_path, "One", {"app/a.py": "1", "other.py": "1"})
    commit(tmp_path, "/Two\n\nIn full.", {"app/a.py": "2", "app/b c.py": "", "other.py": "2"})
    with open_repository(str(tmp_path / "app"), ["b*"]) as repository:
        newest, oldest = repository.history(10)
        assert (newest.message, newest.paths, oldest.parent) == ("/Two\n\nIn full.", ("a.py", "b c.py"), None)
        assert repository.read_change(newest, print) == ({"a.py": File(b"1")}, {"a.py": File(b"2")})
        with pytest.raises(fairtrial.InputError, match="no commit called v9"):
            repository.commit("v9")


def test_shared_layers_come_before_any_code():
    blueprint = drafted({"shop.py": SHOP, "deps.txt": "six\n"}, ["shop.py:_total"])
    lines = replace(blueprint, early_steps=("RUN pip install -r deps.txt",)).dockerfile.content.decode().splitlines()
    steps = [line for line in lines if line.startswith(("COPY", "RUN"))]
    assert steps[1:] == ['COPY ["app/deps.txt", "./deps.txt"]', "RUN pip install -r deps.txt", "COPY app/ ./"]


@pytest.mark.parametrize(
    ("first", "second", "alike"),
    [
        ("abcde", "abcdx", True),
        ("abc", "abcdefghij", True),
        ("a", "abcdef", False),
        ("abcd", "abxy", False),
        ("", "", False),
    ],
)
def test_solutions_are_alike_if_they_share_most_lines(first, second, alike):
    assert are_alike(frozenset(first), frozenset(second)) == alike


def test_a_candidate_duplicates_only_an_accepted_task():
    group = solution_lines(drafted({"shop.py": SHOP}, ["shop.py:_total", "shop.py:_cents"]))
    part = solution_lines(drafted({"shop.py": SHOP}, ["shop.py:_total"]))
    duplicates = DuplicateFilter({})
    with pytest.raises(RejectedCandidateError, match="a gate fails"), duplicates.claim("rejected", group):
        raise RejectedCandidateError("a gate fails")
    with duplicates.claim("accepted", group):
        pass
    with pytest.raises(RejectedCandidateError, match="much like that of accepted"), duplicates.claim("part", part):
        pass


def test_a_batchs_folder_survives_a_crash_and_is_nobody_elses(tmp_path):
    outcome = CandidateOutcome(source="stubs", candidate="a.py:f", accepted=True, seconds=1)
    entry = JournalEntry(application="shop", settings="", outcome=outcome, name="done")
    left = {
        "staging/done/task.toml": "",
        "staging/half/task.toml": "",
        "candidates.jsonl": f"{entry.model_dump_json()}\n{{",
    }
    write_files(tmp_path / ".batch", left)
    with open_journal(tmp_path, "shop") as journal:
        journal.add(entry)
        assert [path.parent.name for path in tmp_path.rglob("task.toml")] == ["done"]
        with pytest.raises(fairtrial.InputError, match="another `task batch`"), open_journal(tmp_path, "shop"):
            pass
    with pytest.raises(fairtrial.InputError, match="holds a batch from shop"), open_journal(tmp_path, "bank"):
        pass
    with pytest.raises(fairtrial.InputError, match="not an empty folder"), open_journal(tmp_path / "done", "shop"):
        pass


@pytest.mark.slow
def test_a_candidate_is_dropped_at_the_first_gate_that_fails(local, tmp_path, monkeypatch):
    reached = []
    monkeypatch.setitem(GATES, "leak", Gate(lambda *_: [GateEvidence("fail", "the answer is in the image")]))
    monkeypatch.setitem(GATES, "forgery", Gate(lambda *_: reached.append("forgery") or []))
    repo = write_files(tmp_path / "shop", {"shop.py": SHOP, **check("total", ["total", "1.50", "2.25"], 375)})
    batch = fairtrial.task_batch(repo, tmp_path / "out", only="bugs", **OPTIONS)
    assert ([rejected.reason for rejected in batch.rejected], reached) == (["the leak gate fails"], [])
