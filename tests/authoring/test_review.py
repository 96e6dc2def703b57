"""`task check` reads the code that the change touches first, and says what it left unread."""

import pytest

import fairtrial
from fairtrial.audits.judge.reviewing import CRITERIA
from fairtrial.authoring.codebase import File
from fairtrial.authoring.writer import diff_of
from tests.support.audited import question, verdict
from tests.support.bench import cli
from tests.support.model import model_server


def module(name, lines):
    return "".join(f"{name}_{number} = {number}\n" for number in range(lines))


def patch_of(before, after):
    return diff_of({"lib/core.py": File(before.encode())}, {"lib/core.py": File(after.encode())})


def reviewer(body):
    criteria = {name: {"verdict": "cannot_tell"} for name in CRITERIA}
    return verdict(body, criteria=criteria, assertions=[{"assertion": "test_core", "document": "not_shown"}])


def check(local, files):
    """Review a task whose other modules would fill the prompt. Return the review, the prompt and what is printed."""
    others = {f"environment/app/other{number}/core.py": module(f"other{number}", 1000) for number in range(20)}
    task = local.task(files=others | {"tests/f2p.json": '["test_core"]', "tests/p2p.json": "[]"} | files)
    with model_server(writes=reviewer) as server:
        (review,) = fairtrial.check_task(task, "scripted", base_url=server.url)
        printed = cli("task", "check", task, "-m", "scripted", "--base-url", server.url).stdout
    (request,) = server.requests
    return review, question(request["body"]), " ".join(printed.split())


CORE = module("core", 3000)
SOLVED = CORE.replace("core_9 = 9", "core_9 = 10")


@pytest.mark.slow
@pytest.mark.parametrize(
    "solution",
    [
        {"solution/solution.patch": patch_of(CORE, SOLVED)},
        {"solution/files/lib/core.py": SOLVED},
        {"solution/solve.sh": "sed -i 's/core_9 = 9/core_9 = 10/' /app/lib/core.py"},
    ],
    ids=["patch", "files", "script"],
)
def test_the_changed_file_is_read_before_shorter_ones_and_the_rest_are_named(local, solution):
    files = {"environment/app/lib/core.py": CORE, "solution/hacks/forged.sh": "exit 0", **solution}
    review, prompt, printed = check(local, files)
    assert "forged.sh" not in prompt
    assert "core_9 = 10" in prompt and prompt.count("core_2999 = ") == 1
    assert prompt.index("core_2999 = ") < prompt.index("tests/test.sh") < prompt.index("other0_0")
    assert review.unread and all("other" in name and name in prompt for name in review.unread)
    assert (review.unread_essential, review.partly_read, review.faults) == ((), (), [])
    assert review.assertions[0].source is None and f"{len(review.unread)} files: {review.unread[0]}" in printed


@pytest.mark.slow
def test_a_changed_file_that_cannot_fit_is_read_around_the_change_and_an_unread_test_is_named(local):
    core = module("core", 20_000)
    files = {
        "environment/app/lib/core.py": core,
        "solution/solution.patch": patch_of(core, core.replace("core_9000 = 9000", "core_9000 = 0")),
        "tests/cases.py": module("case", 20_000),
    }
    review, prompt, printed = check(local, files)
    assert "core_8700 = " in prompt and "core_100 = " not in prompt and "[lines are left out" in prompt
    assert (review.partly_read, review.unread_essential) == (("environment/app/lib/core.py",), ("tests/cases.py",))
    assert "a hidden test: tests/cases.py" in printed and "changes: environment/app/lib/core.py" in printed
