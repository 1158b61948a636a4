"""Reading series files, patch files and the conditions in their headers."""

import gzip
import os
import re
import textwrap

import pytest

from hipship.patches.apply import apply_patches
from hipship.patches.patch import make_patch
from hipship.util.errors import StepFailedError
from support.command import replace_in
from support.patching import diff, on_series, patch_command, write

DIFF = """\
--- a/notes.txt
+++ b/notes.txt
@@ -1,3 +1,3 @@
 one
-two
+2
 three
"""


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/notes.txt").write_text("one\ntwo\nthree\n")
    return tmp_path / "tree"


def write_patch(directory, contents, listing="digits.patch"):
    write(directory / "patches", {"series": listing, "digits.patch": contents})


def apply(directory, *flags):
    return on_series(directory, "apply", *flags, series="patches")


def refusal(directory):
    """Return the first line of the error for a series that can't be read."""
    outcome = on_series(directory, "apply", series="patches", expect=2)
    return outcome.stderr.partition("error: ")[2].splitlines()[0]


@pytest.mark.parametrize(
    ("header", "cell", "applies"),
    [
        ("Description: everywhere", ("wheel", "5.7", False), True),
        ("X-Hipship-Formats: deb", ("deb", "7.2", True), True),
        ("X-Hipship-Formats: deb", ("wheel", "7.2", True), False),
        ("x-hipship-formats: Wheel,\n deb", ("deb", "7.2", True), True),
        ("X-Hipship-ROCm: >= 6.0, < 7", ("deb", "6.4", True), True),
        ("X-Hipship-ROCm: >=6.0 <7", ("deb", "7.2", True), False),
        ("X-Hipship-ROCm: << 7.10", ("deb", "7.2", True), True),
        ("X-Hipship-ROCm: >=7.2", ("deb", "10.0", True), True),
        ("X-Hipship-ROCm: 7", ("deb", "7.2", True), True),
        ("X-Hipship-ROCm: ==6", ("deb", "6.4", True), True),
        ("X-Hipship-ROCm: !=6", ("deb", "6.4", True), False),
        ("X-Hipship-ROCm: >6", ("deb", "6.4", True), False),
        ("X-Hipship-ROCm: <=6", ("deb", "6.4", True), True),
        ("X-Hipship-ROCm: 7.1", ("deb", "7.10", True), False),
        ("X-Hipship-Features: !hipblaslt", ("deb", "7.2", False), True),
        ("X-Hipship-Features: !hipblaslt", ("deb", "7.2", True), False),
        ("# X-Hipship-Features: hipblaslt", ("deb", "7.2", False), False),
        ("Subject: x\n---\nX-Hipship-Formats: deb", ("wheel", "7.2", True), False),
        ("X-Hipship-Formats: deb\nX-Hipship-ROCm: 5.7", ("deb", "7.2", True), False),
    ],
)
def test_a_header_limits_a_patch(tmp_path, tree, header, cell, applies):
    package_format, rocm, hipblaslt = cell
    flags = [f"--format={package_format}", f"--rocm={rocm}"]
    if "Features" in header:
        flags += ["--with" if hipblaslt else "--without", "hipblaslt"]
    write_patch(tmp_path, f"{header}\n{DIFF}")
    assert apply(tmp_path, *flags).statuses == {"digits.patch": "applied" if applies else "skipped"}


@pytest.mark.parametrize(
    ("contents", "status"),
    [
        (f"{DIFF} X-Hipship-Formats: deb\n", "applied"),
        (f"diff of two\n--- versions\nX-Hipship-Formats: deb\n{DIFF}", "skipped"),
    ],
)
def test_only_a_field_above_the_diff_is_a_condition(tmp_path, tree, contents, status):
    write_patch(tmp_path, contents)
    assert apply(tmp_path, "--format=wheel").statuses == {"digits.patch": status}


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("X-Hipship-Format: deb", "did you mean 'X-Hipship-Formats:'"),
        ("X-Hipshp-Formats: deb", "did you mean 'X-Hipship-Formats:'"),
        ("X_Hipship_Formats: deb", "did you mean 'X-Hipship-Formats:'"),
        ("X-Hipship-Formats deb", "did you mean 'X-Hipship-Formats:'"),
        ("X-Hipship-Archs: gfx90a", "unknown field 'X-Hipship-Archs'"),
        ("Hipship-Formats: deb", "did you mean 'X-Hipship-Formats:'"),
        ("X-Hipship-Formats: debs", "did you mean 'deb'"),
        ("X-Hipship-Formats:", "is empty"),
        ("X-Hipship-Features: !hipblast", "did you mean 'hipblaslt'"),
        ("X-Hipship-ROCm: 6.0-6.4", "not a range"),
        ("X-Hipship-ROCm: 6.4, 7.2", "not a range"),
        ("X-Hipship-ROCm: >=7.2.1", "not a range"),
    ],
)
def test_a_mistyped_condition_is_refused(recipe_file, tmp_path, header, message):
    replace_in(recipe_file, "[matrix]", 'patches = "patches"\n[matrix]')
    write_patch(tmp_path, f"{header}\n{DIFF}")
    stderr = patch_command(tmp_path, "check", expect=2).stderr
    assert re.search(f"digits.patch: .*{message}", stderr)


@pytest.mark.parametrize(
    ("listing", "contents"),
    [
        ("digits.patch\n", DIFF.encode()),
        ("\ufeff# why\r\n\r\n  digits.patch  # because\r\n", DIFF.encode()),
        ("digits.patch -p0", DIFF.replace(" a/", " ").replace(" b/", " ").encode()),
        ("digits.patch -R", DIFF.replace("-two\n+2", "-2\n+two").encode()),
        ("digits.patch", DIFF.replace("\n", "\r\n").encode()),
        ("digits.patch", DIFF.replace("\n", "\r\n").rstrip().encode()),
        ("digits.patch", DIFF.encode("utf-8-sig")),
        ("digits.patch", DIFF.encode("utf-16")),
        ("digits.patch", DIFF.rstrip().encode()),
        ("digits.patch", f"a title\n\nAuthor: René\n{DIFF}".encode("latin-1")),
        ("digits.patch", DIFF.replace("\n", "\r").encode()),
        ("digits.patch", textwrap.indent(DIFF, "    ").encode()),
        ("digits.patch", f"```diff\n{DIFF}```\n".encode()),
        ("digits.patch", f"{DIFF}-- \n2.45.2".encode()),
        ("./digits.patch\t-p 1", DIFF.replace("a/notes.txt", "a/notes.txt.orig").encode()),
        ("digits.patch", DIFF.replace(".txt", ".txt  2024-06-29 04:18:34 -0700").encode()),
        ("digits.patch", DIFF.replace("a/notes.txt", "/home/me/old/notes.txt").encode()),
    ],
)
def test_a_series_applies_however_an_editor_saved_it(tmp_path, tree, listing, contents):
    write_patch(tmp_path, contents, listing)
    apply(tmp_path)
    assert (tree / "notes.txt").read_bytes() == b"one\n2\nthree\n"
    assert {file.name for file in tree.iterdir()} == {"notes.txt", ".pc"}


@pytest.mark.parametrize(
    ("listing", "message"),
    [
        ("#\ndigit.patch", "series:2: .*did you mean 'digits.patch'"),
        ("digits.patch\ndigits.patch", "series:2: digits.patch is listed twice"),
        ("digits.patch --fuzz=3", "series:1: '--fuzz=3' is not an option"),
        ("../digits.patch", "series:1: ../digits.patch lies outside"),
    ],
)
def test_a_wrong_series_line_is_named(tmp_path, tree, listing, message):
    write_patch(tmp_path, DIFF, listing)
    assert re.search(message, refusal(tmp_path))


def test_a_build_leaves_no_record_of_its_patches_in_the_source(tree):
    apply_patches([make_patch("digits.patch", DIFF.encode())], tree)
    assert {file.name: file.read_text() for file in tree.iterdir()} == {
        "notes.txt": "one\n2\nthree\n"
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("uno\ntwo\nthree\n", "notes.txt: hunk #1 does not apply"),
        ("one\n2\nthree\n", "all its changes are already"),
    ],
)
def test_a_build_applies_a_patch_exactly_or_fails(tree, text, message):
    (tree / "notes.txt").write_text(text)
    with pytest.raises(StepFailedError, match=f"digits.patch: {message}"):
        apply_patches([make_patch("digits.patch", DIFF.encode())], tree)


def test_a_missing_file_is_named(tree):
    (tree / "notes.txt").unlink()
    with pytest.raises(StepFailedError, match=r"notes\.txt is not in the tree"):
        apply_patches([make_patch("digits.patch", DIFF.encode())], tree)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("<html>Not found</html>", "holds no unified, context or git diff"),
        ("2c2\n< two\n---\n> 2\n", "holds no unified"),
        (DIFF.removesuffix("+2\n three\n"), ":3: the file ends in the middle"),
        (DIFF.replace("+2", "2"), ":6: the hunk of line 3 has the wrong length"),
        (DIFF + "+more\n@@ -9 +9 @@\n-a\n+b\n", ":9: this hunk belongs to no file"),
        (DIFF + "--- a/other\n+++ b/other\n", "a hunk should start here"),
        (
            DIFF + "diff --git a/x b/x\nindex 12ab..34cd 100644\n",
            "changes to this file are missing",
        ),
    ],
)
def test_a_damaged_patch_is_bad_input(tmp_path, tree, contents, message):
    write_patch(tmp_path, contents)
    assert message in refusal(tmp_path)


def test_without_a_series_file_the_numbers_give_the_order(tmp_path, tree):
    names = ["2-b.diff", "03_plain", "0009-c.patch", "10-a.patch"]
    patches = {name: diff(f"{name}.txt", "", "new\n") for name in names}
    write(tmp_path / "patches", patches | {"README": "", "0000-cover-letter.patch": "Hi"})
    assert list(apply(tmp_path).statuses) == names


def test_a_misnamed_series_file_is_refused(tmp_path, tree):
    write(tmp_path / "patches", {"series.txt": "a.patch", "a.patch": DIFF})
    assert "must be called `series`" in refusal(tmp_path)


@pytest.mark.parametrize("on_disk", ["sub/café.patch", os.fsdecode(b"sub/caf\xe9.patch")])
def test_a_latin_1_series_finds_its_patch(tmp_path, tree, on_disk):
    write(tmp_path / "patches", {"series": b"sub/caf\xe9.patch\n", on_disk: DIFF})
    assert apply(tmp_path).statuses == {on_disk: "applied"}


def test_a_compressed_patch_is_read(tmp_path, tree):
    packed = gzip.compress(DIFF.encode())
    write(tmp_path / "patches", {"series": "a.patch.gz", "a.patch.gz": packed[:-9]})
    assert "a.patch.gz" in refusal(tmp_path)
    write(tmp_path / "patches", {"a.patch.gz": packed})
    apply(tmp_path)
    assert (tree / "notes.txt").read_bytes() == b"one\n2\nthree\n"
