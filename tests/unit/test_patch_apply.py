"""`hipship patch apply` and `unapply`."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from support.patching import contents, diff, numbered, patch_command, write, write_series

FIRST = diff("a.txt", numbered(), numbered(line5="five"))
SECOND = diff("a.txt", numbered(line5="five"), numbered(line5="five", line25="25"))
NEW = diff("deep/er/new.txt", "", "new\n")


@pytest.fixture
def tree(tmp_path):
    return write(tmp_path / "tree", {"a.txt": numbered(), "sub/only.txt": "only\n"})


@pytest.fixture
def apply(tmp_path, tree):
    def apply(patches, *flags, **options):
        shutil.rmtree(tmp_path / "series", ignore_errors=True)
        write_series(tmp_path / "series", patches)
        return patch_command(tmp_path, "apply", "--series=series", "--tree=tree", *flags, **options)

    return apply


def test_a_second_run_touches_nothing(apply, tree):
    series = {"1": FIRST, "sub/2": SECOND + NEW + diff("sub/only.txt", "only\n", "")}
    assert apply(series).statuses == {"1": "applied", "sub/2": "applied"}
    assert (tree / "a.txt").read_text() == numbered(line5="five", line25="25")
    assert sorted(path.name for path in tree.iterdir()) == [".pc", "a.txt", "deep"]
    inodes = {path: path.stat().st_ino for path in tree.rglob("*")}
    assert set(apply(series).statuses.values()) == {"already-applied"}
    assert {path: path.stat().st_ino for path in tree.rglob("*")} == inodes


def test_a_tree_follows_a_series_that_changes(apply, tree, tmp_path):
    write(tree, {"empty": ""})
    original = contents(tree, ())
    apply({"1": FIRST, "2": NEW + diff("empty", "", "full\n")})
    outcome = apply({"1": FIRST.replace("+five", "+V")})
    assert outcome.statuses == {"1": "applied", "2": "unapplied"}
    assert (tree / "a.txt").read_text() == numbered(line5="V")
    patch_command(tmp_path, "unapply", "--tree=tree")
    assert contents(tree, ()) == original


def test_an_edit_on_top_is_never_lost(apply, tree):
    apply({"1": FIRST})
    write(tree, {"a.txt": numbered(line5="five", line15="mine")})
    outcome = apply({"1": FIRST, "2": SECOND})
    assert outcome.statuses == {"1": "already-applied", "2": "applied"}
    assert outcome.codes == [("warning", "tree-edited")]
    assert "edits to a.txt" in apply({"other": NEW}, expect=2).stderr
    assert (tree / "a.txt").read_text() == numbered(line5="five", line15="mine", line25="25")


def test_a_pc_directory_that_the_tree_contradicts_is_not_trusted(apply, tree):
    apply({"1": FIRST})
    write(tree, {"a.txt": numbered()})
    assert apply({"1": FIRST}).statuses == {"1": "applied"}
    write(tree, {"a.txt": numbered(line30="a new release")})
    assert "says that 1 is applied, and it is not" in apply({"1": FIRST}, expect=2).stderr


def test_a_failure_names_the_hunk_and_changes_nothing(apply, tree):
    write(tree, {"a.txt": "a new line\n" + numbered(line25="line twenty-five")})
    before = contents(tree, ())
    both = diff("a.txt", numbered(), numbered(line5="five", line25="25"))
    outcome = apply({"new": NEW, "both": both, "later": FIRST}, expect=1)
    assert outcome.statuses == {"new": "not-applied", "both": "conflict", "later": "not-applied"}
    (finding,) = outcome.findings
    assert [finding[key] for key in ("patch", "file", "hunk", "line")] == ["both", "a.txt", 2, 23]
    assert "26  line 25  ! line twenty-five\n" in outcome.stderr
    assert contents(tree, ()) == before


def test_a_full_disk_at_any_step_changes_nothing(apply, tree, monkeypatch):
    before, rename, calls = contents(tree, ()), Path.replace, []
    series = {"1": FIRST + NEW + diff("sub/only.txt", "only\n", "")}

    def failing(source, target):
        calls.append(target)
        if len(calls) == failing.at:
            raise OSError(errno.ENOSPC, "No space left on device")
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", failing)
    for failing.at in range(1, 11):
        calls.clear()
        assert "no space left" in apply(series, expect=3).stderr
        assert contents(tree, ()) == before


@pytest.mark.parametrize("step", [1, 3, 5, 6])
def test_a_run_that_is_killed_is_completed_by_the_next(apply, tree, monkeypatch, step):
    original, rename, calls = contents(tree, ()), Path.replace, []
    apply({"1": FIRST + diff("sub/only.txt", "only\n", "")})
    series = {"2": FIRST.replace("+five", "+V") + NEW}

    def dying(source, target):
        calls.append(target)
        return os._exit(9) if len(calls) == step else rename(source, target)

    if not (child := os.fork()):
        try:
            monkeypatch.setattr(Path, "replace", dying)
            apply(series)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    assert not apply(series).findings
    assert (tree / "a.txt").read_text() == numbered(line5="V")
    apply({})
    assert contents(tree, ()) == original


def test_a_patch_or_a_directory_can_be_the_argument(tree, tmp_path):
    write_series(tmp_path / "series", {"1.patch": FIRST})
    for argument in ("../series", "../series/series", "../series/1.patch"):
        assert patch_command(tree, "check", argument).statuses == {"1.patch": "applies"}


def test_offsets_are_reported_and_fuzz_needs_its_flag(apply, tree):
    write(tree, {"a.txt": "new\nnew\n" + numbered(line2="two")})
    assert "--fuzz" in apply({"1": FIRST}, expect=1).findings[0]["remedy"]
    messages = [finding["message"] for finding in apply({"1": FIRST}, "--fuzz=1").findings]
    assert messages == [
        "1: a.txt: hunk #1 applies with fuzz 1",
        "1: a.txt: hunk #1 applies with offset +2",
    ]


def test_an_empty_patch_and_lines_past_a_hunk_are_reported(apply):
    outcome = apply({"1": "", "2": FIRST + "+past the hunk's end\n"})
    assert outcome.codes == [("warning", "empty-patch"), ("warning", "stray-lines")]


def test_a_wrong_strip_level_is_explained(apply):
    outcome = apply({"1": diff("sub/only.txt", "only\n", "").replace("a/sub", "sub")}, expect=1)
    assert outcome.statuses == {"1": "conflict"}
    assert "-p0" in outcome.findings[0]["remedy"]


@pytest.mark.parametrize("ending", ["\n", "\r\n"], ids=["saved as LF", "saved as CRLF"])
def test_a_crlf_file_keeps_its_endings(apply, tree, ending):
    write(tree, {"a.txt": numbered().replace("\n", "\r\n")})
    assert apply({"1": FIRST.replace("\n", ending)}).codes == [("note", "line-endings")]
    assert (tree / "a.txt").read_bytes() == numbered(line5="five").replace("\n", "\r\n").encode()


def test_flags_choose_among_conditions(apply):
    series = {"old": f"X-Hipship-ROCm: <7\n{FIRST}", "lt": f"X-Hipship-Features: lt\n{NEW}"}
    assert apply(series, "--rocm=7.2").statuses == {"old": "skipped", "lt": "applied"}
    assert apply(series, "--without=lt").statuses == {"old": "applied", "lt": "unapplied"}
    assert "did you mean 'lt'" in apply(series, "--with=ltt", expect=2).stderr


def link(name, target):
    head = f"diff --git a/{name} b/{name}\nnew file mode 120000\n"
    return f"{head}{diff(name, '', target)}\n\\ No newline at end of file\n"


def rename(old, new):
    return f"diff --git a/{old} b/{new}\nrename from {old}\nrename to {new}\n"


ESCAPES = {
    "dots": {"1": diff("../outside/new", "", "x\n")},
    "dots inside": {"1": diff("sub/../../outside/file", "old\n", "x\n")},
    "absolute": {
        "1 -p0": diff("OUTSIDE/file", "old\n", "x\n").replace(" a/", " ").replace(" b/", " ")
    },
    "absolute, stripped": {"1": diff("OUTSIDE/new", "", "x\n").replace(" b/", " ")},
    "linked directory": {"1": diff("door/new", "", "x\n")},
    "linked file": {"1": diff("window", "old\n", "x\n")},
    "link of the same patch": {"1": link("hole", "../outside") + diff("hole/new", "", "x\n")},
    "link of an earlier patch": {"0": link("hole", "OUTSIDE"), "1": diff("hole/file", "old\n", "")},
    "rename out": {"1": rename("a.txt", "../outside/new")},
    "rename in": {"1": rename("door/file", "stolen")},
    "rename through a link": {"1": rename("a.txt", "door/new")},
    "git's own files": {"1": diff(".git/hooks/post-checkout", "", "x\n")},
    "our own files": {"1": diff(".pc/applied-patches", "", "x\n")},
}


@pytest.mark.parametrize("series", ESCAPES.values(), ids=ESCAPES)
def test_a_patch_cannot_write_outside_the_tree(apply, tree, tmp_path, series):
    outside = write(tmp_path / "outside", {"file": "old\n"})
    os.symlink(outside, tree / "door")
    os.symlink(outside / "file", tree / "window")
    before = contents(tree, ()), contents(outside)
    series = {line: text.replace("OUTSIDE", str(outside)) for line, text in series.items()}
    assert apply(series, expect=1).codes == [("error", "unsafe-path")]
    assert (contents(tree, ()), contents(outside)) == before


def test_a_link_within_the_tree_is_followed(apply, tree):
    os.symlink("sub", tree / "alias")
    apply({"1": diff("alias/only.txt", "only\n", "changed\n")})
    assert (tree / "sub/only.txt").read_text() == "changed\n"


def test_state_is_not_written_through_a_link(apply, tree, tmp_path):
    os.symlink(write(tmp_path / "outside", {}), tree / ".pc")
    assert "symbolic link" in apply({"1": FIRST}, expect=2).stderr
    assert not contents(tmp_path / "outside")
    assert (tree / "a.txt").read_text() == numbered()


def test_a_binary_file_without_its_data_is_refused(apply):
    text = "diff --git a/x b/x\nnew file mode 100644\nBinary files /dev/null and b/x differ\n"
    assert apply({"1": text}, expect=1).codes == [("error", "binary-without-data")]
