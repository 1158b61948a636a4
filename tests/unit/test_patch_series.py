"""Reading series files, patch files and the conditions in their headers, as a build does."""

import gzip
import os
import textwrap

import pytest

from hipship.patches.apply import apply_patches
from hipship.patches.patch import make_patch
from hipship.patches.series import read_series
from hipship.util.errors import BadInputError, StepFailedError
from support.patching import write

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


def series(directory, listing, contents):
    (directory / "series").write_bytes(listing.encode())
    (directory / "digits.patch").write_bytes(contents)
    return read_series(directory, ["hipblaslt"])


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
def test_a_header_limits_a_patch(header, cell, applies):
    package_format, rocm, hipblaslt = cell
    conditions = make_patch("a", f"{header}\n{DIFF}".encode(), (), ["hipblaslt"]).conditions
    assert conditions.hold_for(package_format, rocm, {"hipblaslt": hipblaslt}) is applies


def test_only_a_field_above_the_diff_is_a_condition():
    below = make_patch("a", f"{DIFF} X-Hipship-Formats: deb\n".encode())
    assert below.conditions.hold_for("wheel", "7.2", {})
    above = make_patch("a", f"diff of two\n--- versions\nX-Hipship-Formats: deb\n{DIFF}".encode())
    assert not above.conditions.hold_for("wheel", "7.2", {})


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
def test_a_mistyped_condition_is_refused(tmp_path, header, message):
    with pytest.raises(BadInputError, match=f"digits.patch: .*{message}"):
        series(tmp_path, "digits.patch", f"{header}\n{DIFF}".encode())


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
    apply_patches(series(tmp_path, listing, contents), tree)
    assert (tree / "notes.txt").read_bytes() == b"one\n2\nthree\n"
    assert [file.name for file in tree.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("listing", "message"),
    [
        ("#\ndigit.patch", "series:2: .*did you mean 'digits.patch'"),
        ("digits.patch\ndigits.patch", "series:2: digits.patch is listed twice"),
        ("digits.patch --fuzz=3", "series:1: '--fuzz=3' is not an option"),
        ("../digits.patch", "series:1: ../digits.patch lies outside"),
    ],
)
def test_a_wrong_series_line_is_named(tmp_path, listing, message):
    with pytest.raises(BadInputError, match=message):
        series(tmp_path, listing, DIFF.encode())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("uno\ntwo\nthree\n", "notes.txt: hunk #1 does not apply"),
        ("one\n2\nthree\n", "all its changes are already"),
    ],
)
def test_a_build_applies_a_patch_exactly_or_fails(tmp_path, tree, text, message):
    (tree / "notes.txt").write_text(text)
    with pytest.raises(StepFailedError, match=f"digits.patch: {message}"):
        apply_patches(series(tmp_path, "digits.patch", DIFF.encode()), tree)


def test_a_missing_file_is_named(tmp_path, tree):
    (tree / "notes.txt").unlink()
    with pytest.raises(StepFailedError, match=r"notes\.txt is not in the tree"):
        apply_patches(series(tmp_path, "digits.patch", DIFF.encode()), tree)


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
def test_a_damaged_patch_is_bad_input(tmp_path, contents, message):
    with pytest.raises(BadInputError, match=message):
        series(tmp_path, "digits.patch", contents.encode())


def test_without_a_series_file_the_numbers_give_the_order(tmp_path):
    names = ["2-b.diff", "03_plain", "0009-c.patch", "10-a.patch"]
    write(tmp_path, dict.fromkeys(names, DIFF) | {"README": "", "0000-cover-letter.patch": "Hi"})
    assert [patch.name for patch in read_series(tmp_path)] == names


def test_a_misnamed_series_file_is_refused(tmp_path):
    with pytest.raises(BadInputError, match="must be called `series`"):
        read_series(write(tmp_path, {"series.txt": "a.patch", "a.patch": DIFF}))


@pytest.mark.parametrize("on_disk", ["sub/café.patch", os.fsdecode(b"sub/caf\xe9.patch")])
def test_a_latin_1_series_finds_its_patch(tmp_path, on_disk):
    write(tmp_path, {"series": b"sub/caf\xe9.patch\n", on_disk: DIFF})
    assert [patch.name for patch in read_series(tmp_path)] == [on_disk]


def test_a_compressed_patch_is_read():
    assert make_patch("a.patch.gz", gzip.compress(DIFF.encode())).contents == DIFF.encode()
    with pytest.raises(BadInputError, match=r"a\.patch\.gz"):
        make_patch("a.patch.gz", gzip.compress(DIFF.encode())[:-9])
