"""The manual's tables of finding codes."""

import re

import pytest

from hipship import diff
from hipship.audit import findings as of_audit
from hipship.doctor import findings as of_doctor
from support.cacheless import run
from support.command import REPOSITORY


@pytest.mark.parametrize(
    ("page", "codes"),
    [
        ("audit", of_audit.REMEDIES),
        ("doctor", of_doctor.REMEDIES),
        ("diff", [*diff.LOSSES, *diff.OTHERS]),
    ],
)
def test_the_manual_has_a_line_for_each_code_and_no_other(page, codes):
    text = (REPOSITORY / f"docs/reference/{page}.md").read_text()
    tables = re.findall(r"(?m)^\| code \|.*\n((?:\|.*\n)+)", text)
    cells = (row.split("|")[1] for table in tables for row in table.splitlines())
    assert {code for cell in cells for code in re.findall("`(.+?)`", cell)} == set(codes)


def test_every_finding_of_audit_can_be_waived():
    waiver = run("schema").json["$defs"]["Waiver"]
    assert set(waiver["properties"]["code"]["enum"]) == set(of_audit.REMEDIES)
