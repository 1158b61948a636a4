"""JUnit XML: a suite for each SDK, and a case for each cell."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from hipship.reports.report import Report, plain
from hipship.testing.journal import CellRecord


def render_junit(report: Report) -> str:
    package = report.matrix.package
    root = Element("testsuites", name=plain(package))
    for name, row in report.rows.items():
        suite = SubElement(root, "testsuite", name=plain(name))
        suite.extend(_case(f"{package}.{name}", cell) for cell in row if cell)
    if report.builds:
        suite = SubElement(root, "testsuite", name="builds")
        for build in report.builds:
            case = _element(
                "testcase", classname=f"{package}.builds", name=build.id, time=str(build.seconds)
            )
            if build.status == "failed":
                case.append(_element("failure", build.log_tail, message=build.reason))
            suite.append(case)
    if report.changes:
        lines = ("{}: {}: {} -> {}".format(*row) for row in report.change_rows)
        root[-1].append(_element("system-out", "\n".join(["What changed:", *lines])))
    for parent in (root, *root):
        _add_totals(parent)
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _element(tag: str, text: str = "", **attributes: str) -> Element:
    element = Element(tag, {name: plain(value) for name, value in attributes.items()})
    element.text = plain(text)
    return element


def _case(group: str, cell: CellRecord) -> Element:
    case = _element("testcase", classname=group, name=cell.label, time=str(cell.seconds))
    facts = {
        "level": cell.level,
        "backend": cell.backend,
        "device": cell.device,
        "marks": ", ".join(cell.marks),
    }
    if known := {name: value for name, value in facts.items() if value}:
        properties = SubElement(case, "properties")
        properties.extend(_element("property", name=name, value=known[name]) for name in known)
    if cell.status == "failed":
        details = "\n\n".join(filter(None, [cell.reproduce, cell.log_tail]))
        case.append(_element("failure", details, message=cell.reason))
    elif cell.status == "skipped":
        case.append(_element("skipped", message=cell.reason))
    # Most viewers show no properties, and a pass must not hide its level.
    case.append(_element("system-out", f"level: {cell.level or 'none'}\n{cell.reason}"))
    return case


def _add_totals(parent: Element) -> None:
    for name, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
        parent.set(name, str(len(list(parent.iter(tag)))))
    parent.set("errors", "0")
    parent.set("time", f"{sum(float(case.get('time', 0)) for case in parent.iter('testcase')):.2f}")
