"""No patch command loses a packager's work, or hides that it left something undone."""

import os
from functools import partial

import pytest

from support.patching import (
    commit,
    contents,
    diff,
    numbered,
    on_series,
    patch_command,
    run,
    write,
    write_series,
)

OLD = dict.fromkeys("ab", numbered())
OURS, THEIRS = numbered(line9="ours"), numbered(line9="theirs")


def change(name, text=OURS):
    return diff(name, OLD[name], text)


@pytest.fixture
def hipship(tmp_path, monkeypatch):
    monkeypatch.setenv("HIPSHIP_CACHE", str(tmp_path / "cache"))
    for name in ("tree", "old", "new"):
        write(tmp_path / name, OLD)
    write_series(tmp_path / "series", {"a.patch": change("a"), "b.patch": change("b")})
    return partial(on_series, tmp_path)


@pytest.mark.parametrize(
    "edit",
    [
        {"a.patch": "Forwarded: yes\n" + change("a")},
        {"series": "a.patch\n#b.patch\n"},
        {"series": "b.patch\na.patch\n"},
        {"add-c.patch": "A patch that is set aside\n"},
    ],
)
def test_from_git_keeps_what_was_done_to_the_series_meanwhile(hipship, tmp_path, edit):
    hipship("to-git", "git")
    commit(write(tmp_path / "git", {"c": "new\n"}), "Add c")
    before = contents(write(tmp_path / "series", edit))
    assert "does not know of it" in hipship("from-git", "git", expect=2).stderr
    assert contents(tmp_path / "series") == before
    assert hipship("from-git", "git", series="other").statuses["add-c.patch"] == "new"


def test_from_git_replaces_what_it_wrote_itself(hipship, tmp_path):
    before = contents(tmp_path / "series")
    hipship("to-git", "git")
    for text in ("one\n", "two\n"):
        commit(write(tmp_path / "git", {"c": text}), "Add c")
        hipship("from-git", "git")
        assert f"+{text}" in (tmp_path / "series/add-c.patch").read_text()
        run(tmp_path / "git", "git", "reset", "--hard", "HEAD~")
    hipship("from-git", "git")
    assert contents(tmp_path / "series") == before


def test_refresh_does_not_take_a_patched_tree_for_upstream(hipship, tmp_path):
    before = contents(tmp_path / "series")
    write(tmp_path / "tree", dict.fromkeys("ab", OURS))
    assert "would drop them" in hipship("refresh", expect=2).stderr
    assert contents(tmp_path / "series") == before
    assert set(hipship("refresh", "--against=tree").statuses.values()) == {"upstream"}


def test_naming_one_patch_leaves_the_rest_of_its_directory_alone(hipship, tmp_path):
    before = contents(tmp_path / "series")
    write(tmp_path / "new", {"a": OURS})
    outcome = hipship("refresh", "--against=new", series="series/a.patch")
    assert outcome.codes == [("warning", "remove-patch")]
    write(tmp_path / "tree", {"c": "new\n"})
    refusal = hipship("new", "0", "--against=old", series="series/a.patch", expect=2)
    assert "--series series" in refusal.stderr
    assert contents(tmp_path / "series") == before


def test_a_refreshed_patch_keeps_its_mode(hipship, tmp_path):
    (tmp_path / "series/a.patch").chmod(0o664)
    write(tmp_path / "new", {"a": "first\n" + OLD["a"]})
    assert hipship("refresh", "--against=new").statuses["a.patch"] == "refreshed"
    assert (tmp_path / "series/a.patch").stat().st_mode & 0o777 == 0o664


@pytest.mark.parametrize(
    ("upstream", "flags", "at_the_stop", "at_the_end"),
    [
        (b"\0", ["--from=old"], "binary file", "no longer changes"),
        (None, ["--from=old"], "upstream has removed it", "creates this file"),
        (None, [], "not in the tree", "no longer changes"),
    ],
)
def test_continuing_past_a_conflict_without_markers_warns_of_the_result(
    hipship, tmp_path, upstream, flags, at_the_stop, at_the_end
):
    write_series(tmp_path / "series", {"both": change("a") + change("b")})
    write(tmp_path / "tree", {"b": upstream})
    assert at_the_stop in hipship("refresh", *flags, expect=1).findings[0]["message"]
    (finding,) = hipship("refresh", "--continue").findings
    assert (finding["code"], finding["file"]) == ("check-resolution", "b")
    assert at_the_end in finding["message"]


def test_abort_prints_no_statuses_and_restores_the_tree(hipship, tmp_path):
    write(tmp_path / "new", {"a": THEIRS})
    hipship("refresh", "--against=new", expect=1)
    assert "no patches" not in hipship("refresh", "--abort", as_json=False).stdout
    assert contents(tmp_path / "tree") == contents(tmp_path / "old")


@pytest.mark.parametrize("command", [["refresh", "--against=new"], ["to-git", "git"]])
def test_edits_that_are_in_no_patch_are_reported(hipship, tmp_path, command):
    hipship("apply")
    write(tmp_path / "tree", {"a": OURS + "more\n"})
    assert hipship(*command).codes == [("warning", "tree-edited")]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"a.patch": change("a", THEIRS)}, "a: lacks a change"),
        ({"series": "b.patch\n"}, "a.patch: applied by quilt"),
    ],
)
def test_a_series_that_changed_after_quilt_is_not_called_applied(hipship, tmp_path, edit, cause):
    def quilt(*arguments):
        run(
            tmp_path / "tree",
            "quilt",
            "--quiltrc=-",
            *arguments,
            env={"QUILT_PATCHES": "../series"},
        )

    quilt("push", "-a")
    write(tmp_path / "series", edit)
    message = hipship("apply", expect=2).stderr
    assert cause in message
    assert "quilt pop -af" in message
    quilt("pop", "-af")
    assert set(hipship("apply").statuses.values()) == {"applied"}


def test_new_takes_links_that_lead_out_of_the_tree(hipship, tmp_path):
    write_series(tmp_path / "series", {})
    links = {"up": "..", "system": str(tmp_path / "new"), "file": str(tmp_path / "new/a")}
    for name, target in links.items():
        os.symlink(target, tmp_path / "tree" / name)
    hipship("new", "links", "--against=old")
    patch_command(tmp_path, "apply", "--series=series", "--tree=old")
    assert {name: os.readlink(tmp_path / "old" / name) for name in links} == links


def test_a_patch_that_needed_fuzz_stays_applied(hipship, tmp_path):
    write(tmp_path / "tree", {"b": numbered(line6="theirs")})
    hipship("apply", "--fuzz=1")
    before = contents(tmp_path / "tree", ())
    assert set(hipship("apply").statuses.values()) == {"already-applied"}
    assert contents(tmp_path / "tree", ()) == before
