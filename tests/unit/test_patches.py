import pytest

from hipship.base.errors import BadInputError, StepFailedError
from hipship.patches.apply import apply_patches
from hipship.patches.conditions import parse_conditions
from hipship.patches.series import read_series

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


def series(folder, listing, contents):
    (folder / "series").write_bytes(listing.encode())
    (folder / "digits.patch").write_bytes(contents)
    return read_series(folder, ["hipblaslt"])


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
    conditions = parse_conditions(f"{header}\n{DIFF}", ["hipblaslt"])
    assert conditions.hold_for(package_format, rocm, {"hipblaslt": hipblaslt}) is applies


def test_a_field_inside_the_diff_is_no_condition():
    conditions = parse_conditions(DIFF + " X-Hipship-Formats: deb\n", [])
    assert conditions.hold_for("wheel", "7.2", {})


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
        ("X-Hipship-ROCm: 6.0-6.4", "no range"),
        ("X-Hipship-ROCm: 6.4, 7.2", "no range"),
        ("X-Hipship-ROCm: >=7.2.1", "no range"),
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
    ],
)
def test_applies_a_series_as_people_save_it(tmp_path, tree, listing, contents):
    apply_patches(series(tmp_path, listing, contents), tree)
    assert (tree / "notes.txt").read_bytes() == b"one\n2\nthree\n"
    assert [file.name for file in tree.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("listing", "message"),
    [
        ("#\ndigit.patch", "series:2: .*did you mean 'digits.patch'"),
        ("digits.patch\ndigits.patch", "series:2: digits.patch is listed twice"),
        ("digits.patch --fuzz=3", "series:1: '--fuzz=3' is no option"),
    ],
)
def test_a_wrong_series_line_is_named(tmp_path, listing, message):
    with pytest.raises(BadInputError, match=message):
        series(tmp_path, listing, DIFF.encode())


@pytest.mark.parametrize("text", ["uno\ntwo\nthree\n", "one\n2\nthree\n"], ids=["fuzz", "applied"])
def test_a_patch_applies_exactly_or_fails(tmp_path, tree, text):
    (tree / "notes.txt").write_text(text)
    with pytest.raises(StepFailedError, match=r"digits.patch does not apply: notes.txt: Hunk #1"):
        apply_patches(series(tmp_path, "digits.patch", DIFF.encode()), tree)


def test_a_missing_file_is_named(tmp_path, tree):
    (tree / "notes.txt").unlink()
    with pytest.raises(StepFailedError, match=r"the source has no file a/notes\.txt"):
        apply_patches(series(tmp_path, "digits.patch", DIFF.encode()), tree)
