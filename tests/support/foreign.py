"""Builds results and datasets in the formats that Harbor and SWE-bench write."""

import json

from tests.support.tasks import write_files

START, END = ">>>>> Start Test Output", ">>>>> End Test Output"
TEST_PATCH = """\
diff --git a/test_calc.py b/test_calc.py
--- a/test_calc.py
+++ b/test_calc.py
@@ -1,2 +1,3 @@
 from calc import add
 def test_zero(): assert add(0, 0) == 0
+def test_sum(): assert add(2, 3) == 5
"""
GOLD = """\
diff --git a/calc.py b/calc.py
--- a/calc.py
+++ b/calc.py
@@ -1,2 +1,2 @@
 def add(a, b):
-    return a - b
+    return a + b
"""


def row(name="acme__calc-1", commit="a" * 40, **more):
    """Return a SWE-bench dataset row."""
    script = (
        f"#!/bin/bash\nset -uxo pipefail\ncd /testbed\ngit show\ngit checkout {commit} test_calc.py\n"
        f"git apply -v - <<'EOF_1'\n{TEST_PATCH}\nEOF_1\n: '{START}'\npython3 -m pytest -rA test_calc.py\n: '{END}'\n"
    )
    return {
        "instance_id": name,
        "repo": "acme/calc",
        "version": "1.0",
        "base_commit": commit,
        "problem_statement": "add subtracts",
        "hints_text": "look at the minus",
        "patch": GOLD,
        "test_patch": TEST_PATCH,
        "FAIL_TO_PASS": '["test_calc.py::test_sum"]',
        "PASS_TO_PASS": ["test_calc.py::test_zero"],
        "image": "acme/calc-1:latest",
        "eval_script": script,
        "log_parser": "parse_log_pytest",
        "eval_type": "pass_and_fail",
        **more,
    }


def write_lines(path, rows):
    return write_files(path.parent, {path.name: "".join(json.dumps(entry) + "\n" for entry in rows)}) / path.name


def write_json(folder, documents):
    """Write files under the folder. Content that is not already text or bytes is written as JSON."""
    files = {name: value if isinstance(value, str | bytes) else json.dumps(value) for name, value in documents.items()}
    return write_files(folder, files)


def log(first="PASSED", second="PASSED"):
    """Return a SWE-bench test log with the statuses of the fail-to-pass and the pass-to-pass test."""
    return f"{START}\n{first} test_calc.py::test_sum\n{second} test_calc.py::test_zero\n{END}\n"


def result(name="calc__abc", rewards=None, exception=None, **more):
    """Return the content of a Harbor trial's result.json."""
    return {
        "id": f"id-{name}",
        "trial_name": name,
        "task_name": name.partition("__")[0],
        "config": {"job_id": "job-1", "agent": {"name": "an-agent", "kwargs": {"temperature": 0.5}}},
        "agent_info": {"name": "an-agent", "version": "1", "model_info": {"name": "m", "provider": None}},
        "verifier_result": None if rewards is None else {"rewards": rewards},
        "exception_info": exception and {"exception_type": exception, "exception_message": "it went wrong"},
        "started_at": "2026-01-01T10:00:00Z",
        "finished_at": "2026-01-01T10:01:00Z",
        **more,
    }


def trajectory(*steps, **more):
    """Return an ATIF transcript of the steps."""
    numbered = [{"step_id": n, "source": "agent", "message": "", **step} for n, step in enumerate(steps, 1)]
    return {"schema_version": "ATIF-v1.6", "agent": {"name": "an-agent", "version": "1"}, "steps": numbered, **more}


def calling(arguments, call_id="a", **more):
    """Return an ATIF step that makes one tool call."""
    return {"tool_calls": [{"tool_call_id": call_id, "function_name": "run", "arguments": arguments}], **more}
