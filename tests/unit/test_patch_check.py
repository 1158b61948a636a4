"""`hipship patch check`."""

import shutil

import pytest

from support.patching import (
    commit,
    contents,
    diff,
    numbered,
    patch_command,
    run,
    write,
    write_series,
)

OLD = dict.fromkeys("abcd", numbered())
NEW = {"b": "new\n" + numbered(), "c": numbered(line9="theirs"), "d": numbered(line9="ours")}
SERIES = {name: diff(name, numbered(), numbered(line9="ours")) for name in "abcd"}
ON_NEW = {"a": "applies", "b": "offset", "c": "conflict", "d": "upstream"}


def check(directory, *flags, **options):
    return patch_command(directory, "check", "--series=series", "--tree=tree", *flags, **options)


@pytest.mark.parametrize("against", ["new", "new.tar.gz", "new.tar.xz", "new.zip", "v2"])
def test_each_patch_gets_a_status_against_another_upstream(tmp_path, against):
    write_series(tmp_path / "series", SERIES)
    write(tmp_path / "new", OLD | NEW)
    for kind in ("gztar", "xztar", "zip"):
        shutil.make_archive(tmp_path / "new", kind, tmp_path, "new")
    commit(write(tmp_path / "tree", OLD | NEW).parent)
    run(tmp_path, "git", "tag", "v2")
    write(tmp_path / "tree", OLD)
    before = contents(tmp_path, ())
    assert set(check(tmp_path).statuses.values()) == {"applies"}
    outcome = check(tmp_path, "--against", against, expect=1)
    assert outcome.statuses == ON_NEW
    assert outcome.codes == [
        ("note", "offset"),
        ("error", "hunk-failed"),
        ("error", "already-upstream"),
    ]
    assert contents(tmp_path, ()) == before


@pytest.mark.parametrize(
    ("against", "message"),
    [("v9", "not a directory, an archive, or a git revision"), ("series/a", "not a whole tar")],
)
def test_an_unknown_revision_or_a_damaged_archive_is_bad_input(tmp_path, against, message):
    write_series(tmp_path / "series", SERIES)
    write(tmp_path / "tree", OLD)
    assert message in check(tmp_path, "--against", against, expect=2).stderr


def test_a_patched_tree_is_checked_without_its_patches(tmp_path):
    write_series(tmp_path / "series", SERIES)
    write(tmp_path / "tree", OLD)
    patch_command(tmp_path, "apply", "--series=series", "--tree=tree")
    assert set(check(tmp_path).statuses.values()) == {"applies"}


def test_a_patch_is_upstream_even_under_a_later_one(tmp_path):
    once, twice = numbered(line9="once"), numbered(line9="twice")
    write_series(
        tmp_path / "series", {"1": diff("a", numbered(), once), "2": diff("a", once, twice)}
    )
    write(tmp_path / "tree", {"a": twice})
    assert check(tmp_path, expect=1).statuses == {"1": "upstream", "2": "upstream"}


@pytest.mark.parametrize(
    ("patch", "text"),
    [
        (diff("a", numbered(), numbered(line2="x", line25="y")), numbered(line2="x")),
        (diff("a", numbered(), numbered().replace("line 9\n", ""), 0), numbered(line9="theirs")),
        (diff("a", "", "ours\n"), "theirs\n"),
        (diff("a", numbered(), ""), numbered(31)),
    ],
    ids=["half of it", "no context", "another new file", "a changed file to delete"],
)
def test_only_a_whole_patch_counts_as_upstream(tmp_path, patch, text):
    write_series(tmp_path / "series", {"1": patch})
    write(tmp_path / "tree", {"a": text})
    assert check(tmp_path, expect=1).statuses == {"1": "conflict"}


def test_a_later_patch_is_tried_without_any_part_of_one_that_conflicts(tmp_path):
    later = diff("a", numbered(line9="ours"), numbered(line9="later"))
    write_series(
        tmp_path / "series", {"1": SERIES["a"] + SERIES["c"], "2": later, "3": SERIES["a"]}
    )
    write(tmp_path / "tree", OLD | NEW)
    assert check(tmp_path, expect=1).statuses == {"1": "conflict", "2": "conflict", "3": "applies"}


def test_a_patch_that_now_applies_to_a_copy_of_its_code_is_flagged(tmp_path):
    write_series(tmp_path / "series", {"1": SERIES["a"]})
    write(tmp_path / "tree", {"a": numbered(line9="ours") + numbered()})
    assert ("warning", "maybe-upstream") in check(tmp_path).codes


def test_an_override_of_a_feature_chooses_the_patches(recipe_file, cache, monkeypatch):
    monkeypatch.setenv("HIPSHIP_CACHE", str(cache.root))
    text = recipe_file.read_text().replace("[matrix]", 'patches = "series"\n[matrix]')
    override = '[[overrides]]\nrocm = "<6"\nfeatures.hipblaslt = "off"\n'
    recipe_file.write_text(text.replace("needs =", 'mode = "on"\nneeds =') + override)
    directory = recipe_file.parent
    write(directory / "source", OLD)
    write_series(directory / "series", {"lt": "X-Hipship-Features: hipblaslt\n" + SERIES["a"]})
    selections = patch_command(directory, "check").json["selections"]
    assert [(found["cells"], len(found["patches"])) for found in selections] == [
        (["rocm5.7-wheel"], 0),
        (["rocm7.2-wheel"], 1),
    ]


def test_each_selection_of_the_matrix_is_checked(recipe_file, cache, monkeypatch):
    monkeypatch.setenv("HIPSHIP_CACHE", str(cache.root))
    directory = recipe_file.parent
    recipe_file.write_text(
        recipe_file.read_text().replace("[matrix]", 'patches = "series"\n[matrix]')
    )
    write(directory / "source", OLD)
    series = {
        "new": "X-Hipship-ROCm: >=7\n" + SERIES["a"],
        "lt": "X-Hipship-Features: hipblaslt\n"
        + diff("a", numbered(line9="ours"), numbered(line9="lt")),
        "deb": "X-Hipship-Formats: deb\n" + SERIES["b"],
    }
    write_series(directory / "series", series)
    outcome = patch_command(directory, "check", expect=1)
    assert outcome.statuses == {"new": "applies", "lt": "conflict", "deb": "skipped"}
    assert {
        cell: [patch["status"] for patch in selection["patches"]]
        for selection in outcome.json["selections"]
        for cell in selection["cells"]
    } == {
        "rocm5.7-wheel with hipblaslt": ["conflict"],
        "rocm5.7-wheel without hipblaslt": [],
        "rocm7.2-wheel with hipblaslt": ["applies", "applies"],
        "rocm7.2-wheel without hipblaslt": ["applies"],
    }
    patch_command(directory, "check", "--without=hipblaslt")
