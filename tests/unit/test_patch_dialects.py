"""Whatever diff and git write must turn the old tree into the new one, and back with -R."""

import os
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.patching import commit, contents, numbered, patch_command, run, write, write_series

LATIN = os.fsdecode(b"caf\xe9.txt")
TEXT_BEFORE = {
    "a.txt": numbered(),
    "with space.txt": "one\n\n\n",
    LATIN: b"Ren\xe9\n",
    "dos.bat": b"a\r\nb\r\n",
    "no-end": "one\ntwo",
    "gone/file": "-- a\n++ b\n",
}
TEXT_AFTER = {
    "a.txt": numbered(line1="first", line15="15\nand more", line30="last"),
    "with space.txt": "two\n\n\n",
    LATIN: b"Ren\xe9e\n",
    "dos.bat": b"a\r\nc\r\n",
    "no-end": "one\nthree",
    "new/file": "@@ -1 +1 @@\n",
}


def applies_both_ways(tmp_path, patch):
    for line, start, end in (("p", "old", "new"), ("p -R", "new", "old")):
        tree = shutil.copytree(tmp_path / start, tmp_path / f"from {start}", symlinks=True)
        write_series(tmp_path / "series", {line: patch})
        assert not patch_command(tmp_path, "apply", "--series=series", "--tree", tree).findings
        assert contents(tree) == contents(tmp_path / end)
        patch_command(tmp_path, "unapply", "--tree", tree)
        assert contents(tree) == contents(tmp_path / start)


@pytest.mark.parametrize("style", ["-u", "-c", "-U0", "-C1", "-up"])
def test_the_output_of_diff_applies_both_ways(tmp_path, style):
    write(tmp_path / "old", TEXT_BEFORE)
    write(tmp_path / "new", TEXT_AFTER)
    patch = subprocess.run(["diff", "-rN", style, "old", "new"], cwd=tmp_path, capture_output=True)
    applies_both_ways(tmp_path, patch.stdout)


@pytest.mark.parametrize("saved", ["as it is", "with CRLF"])
def test_the_output_of_git_applies_both_ways(tmp_path, saved):
    more = {"logo": bytes(range(256)) * 9, "old.bin": b"\0old", "tool": "#!\n", "to dir": "x\n"}
    more |= {"old name": numbered(40), "to file/x": "y\n", "to link": "z\n", "emptied": "full\n"}
    new = write(tmp_path / "new", TEXT_BEFORE | more)
    os.symlink("a.txt", new / "link")
    commit(new)
    shutil.copytree(new, tmp_path / "old", symlinks=True)
    for name in ("gone", "to file"):
        shutil.rmtree(new / name)
    write(new, dict.fromkeys(["old name", "old.bin", "to dir", "to link", "link"]))
    write(new, TEXT_AFTER | {"logo": bytes(range(256)) * 8, "new.bin": b"\0\r\n", "empty": ""})
    write(new, {"dir/new name": numbered(41), "to dir/a": "a\n", "to file": "b\n", "emptied": ""})
    (new / "tool").chmod(0o755)
    os.symlink("tool", new / "link")
    os.symlink("tool", new / "to link")
    commit(new)
    write(new, {"dir/new name": None, "last name": numbered(42), "new/file": "again\n"})
    (new / "dir").rmdir()
    commit(new)
    mails = run(new, "git", "format-patch", "--stdout", "-2")
    assert b"rename from old name" in mails
    applies_both_ways(tmp_path, mails if saved == "as it is" else mails.replace(b"\n", b"\r\n"))


def test_swapped_names_and_copies_apply(tmp_path):
    new = write(
        tmp_path / "new", {"a": numbered(200), "b": numbered(200).upper(), "c": numbered(9)}
    )
    commit(new)
    shutil.copytree(new, tmp_path / "old")
    write(
        new, {"a": numbered(200).upper(), "b": numbered(200), "c": numbered(10), "d": numbered(9)}
    )
    commit(new)
    patch = run(new, "git", "show", "-B", "-C")
    assert b"rename from b" in patch
    assert b"copy from c" in patch
    write_series(tmp_path / "series", {"p": patch})
    patch_command(tmp_path, "apply", "--series=series", "--tree=old")
    assert contents(tmp_path / "old") == contents(new)


LINES = st.lists(st.sampled_from([b"a\n", b"b\n", b"\n", b"a\r\n", b"-- \n", b"\t\xff\n", b"*\n"]))
FILES = st.builds(lambda lines, end: b"".join(lines) + end, LINES, st.sampled_from([b"", b"z"]))


@settings(max_examples=50)
@given(FILES, FILES, st.sampled_from(["-U0", "-U1", "-U3", "-C0", "-C1", "-C3"]))
def test_the_diff_of_any_two_files_applies(tmp_path_factory, old, new, style):
    directory = write(
        tmp_path_factory.mktemp("pair"), {"a/f": b"top\n" + old, "b/f": b"top\n" + new}
    )
    text = subprocess.run(
        ["diff", "-a", style, "a/f", "b/f"], cwd=directory, capture_output=True
    ).stdout
    write_series(directory / "series", {"p": text})
    outcome = patch_command(directory, "apply", "--series=series", "--tree=a")
    assert outcome.codes == ([] if text else [("warning", "empty-patch")])
    assert (directory / "a/f").read_bytes() == b"top\n" + new
