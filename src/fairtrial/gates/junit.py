"""Writes a gate report as JUnit XML, for a task author's CI."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from fairtrial.records.gate import GateName, GateReport, TaskGates

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def as_junit(report: GateReport) -> bytes:
    """Return the report as JUnit XML, with a test suite for each task and a test case for each gate."""
    root = Element("testsuites", name="fairtrial gate")
    for task in report.tasks:
        suite = SubElement(root, "testsuite", name=task.task, tests=str(len(task.gates)), errors="0")
        for name, gate in task.gates.items():
            case = SubElement(suite, "testcase", classname=task.task, name=name, time=str(gate.seconds))
            text = "\n".join(f"{evidence.status}: {evidence.text()}" for evidence in gate.evidence)
            if gate.status in ("fail", "not_measured"):
                tag = "failure" if _counts_as_failure(task, name) else "skipped"
                SubElement(case, tag, message=gate.evidence[0].summary).text = text
            else:
                SubElement(case, "system-out").text = text
        suite.set("failures", str(len(suite.findall("*/failure"))))
        suite.set("skipped", str(len(suite.findall("*/skipped"))))
    indent(root)
    return _NOT_XML.sub("\ufffd", tostring(root, encoding="unicode", xml_declaration=False)).encode() + b"\n"


def _counts_as_failure(task: TaskGates, name: GateName) -> bool:
    """Return whether a gate that failed or was not measured should fail CI.

    A task that could not be examined must not leave CI green. So where a task is not accepted though no gate failed,
    an unmeasured `build` or `noop` gate is reported as the failure.
    """
    if task.gates[name].status == "fail":
        return True
    has_failed_gate = any(gate.status == "fail" for gate in task.gates.values())
    return not task.accepted and not has_failed_gate and name in ("build", "noop")
