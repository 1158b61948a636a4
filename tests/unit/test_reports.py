import re
from html.parser import HTMLParser

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from junitparser import JUnitXml
from markdown_it import MarkdownIt

from hipship.artifacts.manifest import PatchRecord
from hipship.reports.html import render_html
from hipship.reports.junit import render_junit
from hipship.reports.render import render_markdown
from hipship.reports.report import make_report
from hipship.testing.journal import (
    BuildRecord,
    CellName,
    CellRecord,
    Journal,
    Run,
    RunRecord,
    SdkRecord,
    SourceRecord,
    read_runs,
)
from hipship.util.errors import BadInputError

HOSTILE = "</pre><script>alert(1)</script>\n```\n![a](b) | `` ]]> \x1b[31m\x00\n::error::x \ud800"


def name(arch):
    return CellName(id=f"rocm7.2-{arch}", rocm="7.2", arch=arch)


def cell(arch, status="passed", level="hardware", **more):
    return CellRecord(**name(arch).model_dump(), status=status, level=level, **more)


def build(status="built", **patches):
    records = [PatchRecord(name=key, sha256=value) for key, value in patches.items()]
    return BuildRecord(
        id="rocm7.2-wheel", rocm="7.2", status=status, archs=["gfx942"], patches=records
    )


def save(directory, *records, **header):
    journal = Journal(directory, RunRecord(package="demo", **header))
    for record in records:
        journal.add(record)
    return next(journal.directory.iterdir())


def report_of(directory):
    return make_report(read_runs([directory]))


def test_shards_merge_and_a_shard_that_left_nothing_is_no_pass(tmp_path):
    save(tmp_path / "1", cell("gfx90a"), planned=[name("gfx90a")], elsewhere=[name("gfx942")])
    assert (report_of(tmp_path).summary, report_of(tmp_path).matrix.ok) == (
        "1 passed on hardware, 1 missing",
        False,
    )
    save(tmp_path / "2", cell("gfx942", level="host"), elsewhere=[name("gfx90a")])
    assert report_of(tmp_path).summary == "1 passed on hardware, 1 passed on the host"
    assert report_of(tmp_path).matrix.ok


@pytest.mark.parametrize(
    ("runs", "missing"),
    [
        ("1a 2a 1b", ["gfx942"]),
        ("1a 2a 2b 2c", ["gfx90a"]),
        ("1a 2a 1b 2b", []),
        ("1a 2a 1a", []),
        # Each shard has files of its own in the source, such as its log.
        ("1a 2b 1c 2d", []),
    ],
)
def test_a_shards_pass_does_not_outlive_its_source(tmp_path, runs, missing):
    for shard, source in runs.split():
        own, other = ("gfx90a", "gfx942") if shard == "1" else ("gfx942", "gfx90a")
        records = SourceRecord(digest=source), cell(own)
        save(tmp_path, *records, planned=[name(own)], elsewhere=[name(other)])
    assert [each.arch for each in report_of(tmp_path).cells if each.status != "passed"] == missing


@pytest.mark.parametrize("directory", ["a", "z"])
def test_a_copy_taken_during_a_run_hides_none_of_its_results(tmp_path, directory):
    file = save(tmp_path / "m", cell("gfx90a"), cell("gfx942", "failed"))
    (tmp_path / directory).mkdir()
    (tmp_path / directory / file.name).write_text("".join(file.read_text().splitlines(True)[:-1]))
    assert report_of(tmp_path).summary == "1 passed on hardware, 1 failed"


def test_a_job_that_left_an_empty_directory_is_no_pass(hipship, tmp_path):
    save(tmp_path / "one", cell("gfx90a"))
    (tmp_path / "two").mkdir()
    assert "no results in two" in hipship("report", "one", "two", expect=2).stderr
    save(tmp_path / "one", elsewhere=[name("gfx942")])
    assert "1 missing" in hipship("report", "one", "two", expect=1).stdout


def test_an_earlier_pass_does_not_stand_in_for_a_run_that_was_cut_short(tmp_path):
    save(tmp_path, cell("gfx90a"), cell("gfx942"))
    file = save(tmp_path, cell("gfx90a"), cell("gfx942"), planned=[name("gfx90a"), name("gfx942")])
    file.write_bytes(file.read_bytes()[:-20])
    assert report_of(tmp_path).summary == "1 passed on hardware, 1 missing"


@pytest.mark.parametrize(
    ("builds", "summary"),
    [
        ([build()], "1 built only"),
        ([build("failed")], "1 failed, 1 not built"),
        ([], "1 failed, 1 not built"),
    ],
)
def test_built_only_takes_a_build(tmp_path, builds, summary):
    save(tmp_path, *builds)
    save(tmp_path, builds=["rocm7.2-wheel"], built_only=[name("gfx942")])
    assert report_of(tmp_path).summary == summary


def test_changes_in_results_packages_and_patches(tmp_path):
    def sdk(**packages):
        return SdkRecord(name="7.2", packages=packages)

    old = [
        cell("gfx90a", backend="hipblaslt"),
        cell("gfx942"),
        cell("gfx1100"),
        build(a="1", b="2"),
    ]
    save(tmp_path / "old", *old, sdk(hip="7.2.3", gone="1", same="1"))
    new = [cell("gfx90a", backend="rocblas"), cell("gfx942", seconds=9), build(b="3")]
    save(tmp_path / "new", *new, sdk(hip="7.2.4", same="1"))
    report = make_report(read_runs([tmp_path / "new"]), read_runs([tmp_path / "old"]))
    assert report.change_rows == [
        ["result", "rocm7.2-gfx90a", "passed, hardware, hipblaslt", "passed, hardware, rocblas"],
        ["patch", "rocm7.2-wheel a", "1", "absent"],
        ["patch", "rocm7.2-wheel b", "2", "3"],
        ["package", "SDK 7.2 gone", "1", "absent"],
        ["package", "SDK 7.2 hip", "7.2.3", "7.2.4"],
    ]
    assert report_of(tmp_path).changes == report.changes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"kind": "run", "version": 2}\n', "format version 2"),
        ('{"cells": []}', "line 1 is no result"),
        ("<html>", "line 1 is no result"),
        (f"{cell('gfx90a').model_dump_json()}\n", "its first line is gone"),
    ],
)
def test_a_file_that_is_no_journal_is_refused(tmp_path, text, message):
    (tmp_path / "file").write_text(text)
    with pytest.raises(BadInputError, match=message):
        read_runs([tmp_path / "file"])


def report_with(text):
    """It has the text wherever a test's output can get."""
    failed = cell(
        "gfx90a",
        "failed",
        reason=f"x{text}",
        log_tail=f"x{text}",
        describe=f"x{text}",
        backend=f"x{text}",
    )
    runs = [Run(RunRecord(package="demo"), [each]) for each in (cell("gfx90a"), failed)]
    return make_report(runs)


def structure(page):
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, *dict(attributes)))
    parser.feed(page)
    return tags


@given(
    st.lists(st.sampled_from([*"<>&\"'`|\\*[]()!#\n\r \x1b", "```", "<b>", "</pre>"])).map("".join)
)
@example(HOSTILE)
def test_test_output_stays_text(text):
    report, harmless = report_with(text), report_with("")
    assert structure(render_html(report)) == structure(render_html(harmless))
    markdown = MarkdownIt("commonmark").enable("table").render
    assert structure(markdown(render_markdown(report))) == structure(
        markdown(render_markdown(harmless))
    )
    assert JUnitXml.fromstring(render_junit(report).encode()).failures == 1


def test_the_command_writes_every_form(hipship, tmp_path):
    failed = cell(
        "gfx942", "failed", reason=f"é{HOSTILE}", log_tail="a < b", reproduce="hipship test"
    )
    passed = cell("gfx90a", backend="hipblaslt", seconds=75, marks=["flaky"])
    save(tmp_path / "dist/results", passed, failed, cell("gfx1100", "skipped"), build())
    files = ["--html=out/a.html", "--junit=out/a.xml", "--markdown=out/a.md"]
    grid = hipship("report", *files, expect=1).stdout
    assert re.search(r"rocm7.2 +passed +failed +skipped\n +flaky +hardware", grid)
    assert "1 min 15 s" in grid
    assert not re.search(r"\x1b|^\s*::", grid, re.MULTILINE)
    in_ascii = hipship("report", env={"PYTHONIOENCODING": "ascii"}, expect=1).stdout
    assert "rocm7.2-gfx942: failed: \\xe9" in in_ascii
    junit = JUnitXml.fromfile(str(tmp_path / "out/a.xml"))
    assert (junit.tests, junit.failures, junit.skipped) == (4, 1, 1)
    assert "a &lt; b" in (tmp_path / "out/a.html").read_text()
    assert "a < b" in (tmp_path / "out/a.md").read_text()
    assert hipship("report", "--json", expect=1).cells["rocm7.2-gfx942"]["log_tail"] == "a < b"
