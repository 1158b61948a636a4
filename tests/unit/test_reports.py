import re
from html.parser import HTMLParser

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from junitparser import JUnitXml
from markdown_it import MarkdownIt

from hipship.artifacts.manifest import PatchRecord
from hipship.cli import report
from hipship.reports.render import render_html, render_junit, render_markdown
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
)
from hipship.util.errors import BadInputError
from support.in_process import run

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


def report_of(*arguments, expect=0):
    return run(report.command, *arguments, "--json", expect=expect).json


def test_shards_merge_and_a_shard_that_left_nothing_fails_the_report(tmp_path):
    save(tmp_path / "1", cell("gfx90a"), planned=[name("gfx90a")], elsewhere=[name("gfx942")])
    assert report_of(tmp_path, expect=1)["summary"] == "1 passed on hardware, 1 missing"
    save(tmp_path / "2", cell("gfx942", level="host"), elsewhere=[name("gfx90a")])
    assert report_of(tmp_path)["summary"] == "1 passed on hardware, 1 passed on the host"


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
def test_a_pass_is_stale_once_another_shard_reruns_on_a_new_source(tmp_path, runs, missing):
    for shard, source in runs.split():
        own, other = ("gfx90a", "gfx942") if shard == "1" else ("gfx942", "gfx90a")
        records = SourceRecord(digest=source), cell(own)
        save(tmp_path, *records, planned=[name(own)], elsewhere=[name(other)])
    results = report_of(tmp_path, expect=1 if missing else 0)["cells"]
    assert [result["arch"] for result in results if result["status"] != "passed"] == missing


@pytest.mark.parametrize("directory", ["a", "z"])
def test_a_copy_taken_during_a_run_hides_none_of_its_results(tmp_path, directory):
    file = save(tmp_path / "m", cell("gfx90a"), cell("gfx942", "failed"))
    (tmp_path / directory).mkdir()
    (tmp_path / directory / file.name).write_text("".join(file.read_text().splitlines(True)[:-1]))
    assert report_of(tmp_path, expect=1)["summary"] == "1 passed on hardware, 1 failed"


def test_a_job_that_left_an_empty_directory_fails_the_report(tmp_path):
    save(tmp_path / "one", cell("gfx90a"))
    (tmp_path / "two").mkdir()
    with pytest.raises(BadInputError, match=r"no results in \S*/two"):
        report_of(tmp_path / "one", tmp_path / "two")
    save(tmp_path / "one", elsewhere=[name("gfx942")])
    assert "1 missing" in report_of(tmp_path / "one", tmp_path / "two", expect=1)["summary"]


def test_an_earlier_pass_does_not_hide_an_interrupted_run(tmp_path):
    save(tmp_path, cell("gfx90a"), cell("gfx942"))
    file = save(tmp_path, cell("gfx90a"), cell("gfx942"), planned=[name("gfx90a"), name("gfx942")])
    file.write_bytes(file.read_bytes()[:-20])
    assert report_of(tmp_path, expect=1)["summary"] == "1 passed on hardware, 1 missing"


@pytest.mark.parametrize(
    ("builds", "summary"),
    [
        ([build()], "1 built only"),
        ([build("failed")], "1 failed, 1 not built"),
        ([], "1 failed, 1 not built"),
    ],
)
def test_a_cell_without_a_runner_fails_unless_it_was_built(tmp_path, builds, summary):
    save(tmp_path, *builds)
    save(tmp_path, builds=["rocm7.2-wheel"], built_only=[name("gfx942")])
    assert report_of(tmp_path, expect=1 if "failed" in summary else 0)["summary"] == summary


def test_changes_in_results_packages_and_patches_are_listed(tmp_path):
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
    table = run(report.command, tmp_path / "new", "--against", tmp_path / "old").stdout
    assert [re.split("  +", row) for row in table.splitlines()[-7:-2]] == [
        ["result", "rocm7.2-gfx90a", "passed, hardware, hipblaslt", "passed, hardware, rocblas"],
        ["patch", "rocm7.2-wheel a", "1", "absent"],
        ["patch", "rocm7.2-wheel b", "2", "3"],
        ["package", "SDK 7.2 gone", "1", "absent"],
        ["package", "SDK 7.2 hip", "7.2.3", "7.2.4"],
    ]
    changes = report_of(tmp_path / "new", "--against", tmp_path / "old")["changes"]
    assert len(changes) == 5
    assert report_of(tmp_path)["changes"] == changes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"kind": "run", "version": 2}\n', "format version 2"),
        ('{"cells": []}', "line 1 is no result"),
        ("<html>", "line 1 is no result"),
        (f"{cell('gfx90a').model_dump_json()}\n", "its first line is gone"),
    ],
)
def test_a_file_that_is_not_a_journal_is_refused(tmp_path, text, message):
    (tmp_path / "file").write_text(text)
    with pytest.raises(BadInputError, match=message):
        report_of(tmp_path / "file")


def report_with(text):
    """Return a report with the text in every field that a test's output can reach."""
    fields = dict.fromkeys(["reason", "log_tail", "describe", "backend"], f"x{text}")
    results = cell("gfx90a"), cell("gfx90a", "failed", **fields)
    runs = [Run(RunRecord(package="demo"), [result]) for result in results]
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
def test_a_tests_output_never_becomes_markup(text):
    hostile, harmless = report_with(text), report_with("")
    assert structure(render_html(hostile)) == structure(render_html(harmless))
    markdown = MarkdownIt("commonmark").enable("table").render
    assert structure(markdown(render_markdown(hostile))) == structure(
        markdown(render_markdown(harmless))
    )
    assert JUnitXml.fromstring(render_junit(hostile).encode()).failures == 1


def test_the_command_writes_every_format(hipship, tmp_path):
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
