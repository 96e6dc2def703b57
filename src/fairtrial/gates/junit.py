"""A gate report as JUnit XML, for an author's CI: a suite for each task, and a case for each gate."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from fairtrial.records.gate import GateReport

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def as_junit(report: GateReport) -> bytes:
    root = Element("testsuites", name="fairtrial gate")
    for task in report.tasks:
        suite = SubElement(root, "testsuite", name=task.task, tests=str(len(task.gates)), errors="0")
        for name, gate in task.gates.items():
            case = SubElement(suite, "testcase", classname=task.task, name=name, time=str(gate.seconds))
            text = "\n".join(f"{each.status}: {each.text()}" for each in gate.evidence)
            if gate.status in ("fail", "not_measured"):
                # A task that could not be examined must not leave a CI green.
                is_bad = gate.status == "fail" or (
                    not task.accepted
                    and all(e.status != "fail" for e in task.gates.values())
                    and name in ("build", "noop")
                )
                SubElement(case, "failure" if is_bad else "skipped", message=gate.evidence[0].summary).text = text
            else:
                SubElement(case, "system-out").text = text
        suite.set("failures", str(len(suite.findall("*/failure"))))
        suite.set("skipped", str(len(suite.findall("*/skipped"))))
    indent(root)
    return _NOT_XML.sub("\ufffd", tostring(root, encoding="unicode", xml_declaration=False)).encode() + b"\n"
