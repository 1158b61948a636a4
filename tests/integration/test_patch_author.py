"""`hipship patch new`, `refresh`, `to-git` and `from-git`, with the real git."""

import os
import shutil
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

OLD = {name: numbered().replace("line", name) for name in ("a", "b", "c", "d", "e")}
MAIL = """\
From 0123456789abcdef0123456789abcdef01234567 Mon Sep 17 00:00:00 2001
From: =?UTF-8?q?Ren=C3=A9?= <rene@example.org>
Date: Sat, 29 Jun 2024 04:18:34 -0700
Subject: [PATCH 1/2] Change a
 line

Why it is needed.
---
 a | 2 +-
 1 file changed, 1 insertion(+), 1 deletion(-)

"""
DEP3 = "Description: Ours\n At length.\n .\n More.\nAuthor: René <r@example.org>\nForwarded: no\n"


def edited(name, number=9, text="ours", tree=OLD):
    return tree[name].replace(f"{name} {number}\n", f"{text}\n")


def change(name, **options):
    return diff(name, OLD[name], edited(name, **options))


@pytest.fixture
def hipship(tmp_path, monkeypatch):
    monkeypatch.setenv("HIPSHIP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("DEBFULLNAME", "Packager")
    monkeypatch.setenv("DEBEMAIL", "packager@example.org")
    write(tmp_path / "tree", OLD)
    return partial(on_series, tmp_path)


def patched(tmp_path, source):
    """Return a copy of `source` with the series applied, which must give no findings."""
    tree = shutil.copytree(tmp_path / source, tmp_path / "patched", symlinks=True)
    assert not patch_command(tmp_path, "apply", "--series=series", "--tree=patched").findings
    return tree


@pytest.mark.parametrize("in_git", [True, False])
def test_new_takes_each_round_of_edits(hipship, tmp_path, in_git):
    tree = tmp_path / "tree"
    write(
        tree, {".gitignore": "*.o\n", ".gitattributes": "*.bat text eol=crlf\n", "x.bat": "a\r\n"}
    )
    shutil.copytree(tree, tmp_path / "original")
    flags = [] if in_git else ["--against=original"]
    if in_git:
        commit(tree)
    write_series(tmp_path / "series", {"first.patch": change("a")})
    hipship("apply")
    assert "no edits" in hipship("new", "nothing", *flags, expect=2).stderr

    write(tree, {"a": edited("a", 10, "more", {"a": edited("a")}), "a~": "", "x.bat": "b\r\n"})
    hipship("new", "second", "-m", "Do more\n\nBecause.", *flags)
    text = (tmp_path / "series/second.patch").read_text()
    assert text.startswith("Description: Do more\n .\n Because.\nAuthor: Packager <packager@")
    assert "+ours" not in text

    write(tree, {"a~": None, "b": None, "sub/moved b": OLD["b"], "logo": b"\0\1", "empty": ""})
    (tree / "c").chmod(0o755)
    os.symlink("c", tree / "link")
    hipship("new", "third.patch", *flags)
    assert "exists" in hipship("new", "third", *flags, expect=2).stderr
    assert (tmp_path / "series/series").read_text() == "first.patch\nsecond.patch\nthird.patch\n"
    assert contents(patched(tmp_path, "original")) == contents(tree)
    hipship("unapply")
    assert contents(tree) == contents(tmp_path / "original")


def test_new_starts_a_series_and_continues_its_numbering(hipship, tmp_path):
    write(tmp_path / "tree", {"a": edited("a")})
    assert "--against" in hipship("new", "x", expect=2).stderr
    write(tmp_path / "original", OLD)
    hipship("new", "0007-first", "--against=original")
    write(tmp_path / "tree", {"b": edited("b"), "c": edited("c")})
    hipship("new", "second", "--against=original", "--only=b")
    assert sorted(contents(tmp_path / "series")) == ["0007-first.patch", "0008-second.patch"]
    assert (patched(tmp_path, "original") / "c").read_text() == OLD["c"]


def test_new_refuses_edits_that_clash_with_unapplied_patches(hipship, tmp_path):
    commit(tmp_path / "tree")
    before = contents(write_series(tmp_path / "series", {"first": change("a")}))
    write(tmp_path / "tree", {"a": edited("a", 10, "mine")})
    assert "clash with first" in hipship("new", "x", expect=1).stderr
    assert contents(tmp_path / "series") == before


def test_refresh_merges_and_rewrites_only_what_it_must(hipship, tmp_path):
    untouched = ("\ufeffA title\n\n" + MAIL + change("a") + "-- \n2.45.2").replace("\n", "\r\n")
    series = {
        "same": untouched,
        "moved -p0": DEP3 + change("b").replace(" a/", " ").replace(" b/", " "),
        "context -R": DEP3.encode("latin-1") + diff("c", edited("c"), OLD["c"]).encode(),
        "taken": change("d"),
        "renamed": MAIL + change("e") + "-- \n2.45.2\n",
    }
    write_series(tmp_path / "series", series)
    new = {
        "b": "new\n" + OLD["b"],
        "c": edited("c", 7, "theirs"),
        "d": edited("d"),
        "src/e": OLD["e"],
    }
    write(write(tmp_path / "new", OLD | new), {"e": None})
    shutil.make_archive(tmp_path / "new", "gztar", tmp_path, "new")
    before = contents(tmp_path / "tree", ())

    statuses = hipship("refresh", "--against=new.tar.gz").statuses
    assert list(statuses.values()) == [
        "unchanged",
        "refreshed",
        "refreshed",
        "upstream",
        "refreshed",
    ]
    files = {name: data for name, (_, data) in contents(tmp_path / "series").items()}
    assert files["series"] == b"same\nmoved -p0\ncontext -R\nrenamed\n"
    assert files["same"] == untouched.encode()
    assert files["moved"].startswith(f"{DEP3}--- b\n+++ b\n@@ -7,7 +7,7 @@".encode())
    assert files["context"].startswith(DEP3.encode("latin-1"))
    assert files["renamed"].startswith(MAIL.encode())
    assert files["renamed"].endswith(b"-- \n2.45.2\n")
    assert "taken" not in files
    assert next((tmp_path / "cache").rglob("taken")).read_text() == series["taken"]
    tree = patched(tmp_path, "new")
    assert (tree / "c").read_text() == edited("c", tree=new)
    assert (tree / "src/e").read_text() == edited("e")
    assert contents(tmp_path / "tree", ()) == before


def test_refresh_does_not_mistake_similar_code_for_the_change(hipship, tmp_path):
    write_series(tmp_path / "series", {"p": change("a")})
    write(tmp_path / "tree", {"a": OLD["a"] + edited("a")})
    write(tmp_path / "new", OLD | {"a": edited("a", 7, "theirs") + edited("a")})
    assert hipship("refresh", "--against=new").statuses == {"p": "refreshed"}
    assert (patched(tmp_path, "new") / "a").read_text().count("ours") == 2


def test_refresh_can_keep_offsets(hipship, tmp_path):
    before = contents(write_series(tmp_path / "series", {"p": change("a")}))
    write(tmp_path / "new", OLD | {"a": "new\n" + OLD["a"]})
    assert hipship("refresh", "--onto=new", "--keep-offsets").statuses == {"p": "unchanged"}
    assert contents(tmp_path / "series") == before


@pytest.fixture(params=["both versions", "from a revision", "only the new version"])
def conflict(request, hipship, tmp_path):
    """A refresh that has stopped at its second patch."""
    later = diff("b", edited("b"), edited("b", 20, "later", {"b": edited("b")}))
    write_series(tmp_path / "series", {"1": change("a"), "2": DEP3 + change("b"), "3": later})
    new = write(tmp_path / "new", OLD | {"b": edited("b", 9, "theirs")})
    commit(tmp_path / "tree")
    if request.param != "both versions":
        shutil.copytree(new, tmp_path / "tree", dirs_exist_ok=True)
    flags = {"both versions": ["--against=new"], "from a revision": ["--from=HEAD"]}
    before = contents(tmp_path / "series")
    outcome = hipship("refresh", *flags.get(request.param, []), expect=1)
    assert outcome.statuses == {"1": "unchanged", "2": "conflict", "3": "pending"}
    assert contents(tmp_path / "series") == before
    assert b".hipship" not in run(tmp_path / "tree", "git", "status", "--porcelain")
    (finding,) = outcome.findings
    file = tmp_path / finding["file"]
    assert file.read_text().splitlines()[finding["line"] - 1].startswith("<<<<<<<")
    return file


def test_a_refresh_continues_after_a_conflict_is_resolved(hipship, tmp_path, conflict):
    assert "under way" in hipship("refresh", expect=2).stderr
    assert hipship("refresh", "--continue", expect=1).codes == [("error", "conflict")]
    write(conflict.parent, {"b": edited("b", 9, "both"), "b~": "a backup", "added": "new\n"})
    outcome = patch_command(conflict.parent, "refresh", "--continue")
    assert outcome.statuses == {"1": "unchanged", "2": "resolved", "3": "unchanged"}
    assert (tmp_path / "series/2").read_text().startswith(DEP3)
    tree = patched(tmp_path, "new")
    assert (tree / "b").read_text() == edited("b", 20, "later", {"b": edited("b", 9, "both")})
    assert sorted(contents(tree)) == sorted([*OLD, "added"])
    assert not (tmp_path / "tree/.hipship").exists()


def test_a_conflicting_patch_can_be_skipped(hipship, tmp_path, conflict):
    assert hipship("refresh", "--skip").statuses["2"] == "dropped"
    assert sorted(contents(tmp_path / "series")) == ["1", "3", "series"]


def test_a_refresh_never_overwrites_an_edit_to_the_series(hipship, tmp_path, conflict):
    before = contents(write(tmp_path / "series", {"3": DEP3 + change("c")}))
    assert "has changed since" in hipship("refresh", "--skip", expect=2).stderr
    hipship("refresh", "--abort")
    assert contents(tmp_path / "series") == before
    assert "no refresh is under way" in hipship("refresh", "--continue", expect=2).stderr


def test_patches_that_exclude_each_other_are_refreshed_in_turn(hipship, tmp_path):
    old, new = "X-Hipship-ROCm: <7\n", "X-Hipship-ROCm: >=7\n"
    series = {"all": change("b"), "old": old + change("a"), "new": new + change("a", text="7")}
    write_series(tmp_path / "series", series)
    write(tmp_path / "new", {name: edited(name, 7, "theirs") for name in OLD})
    assert "--rocm" in hipship("refresh", "--against=new", expect=2).stderr
    for rocm in ("--rocm=6.4", "--rocm=7.2"):
        statuses = hipship("refresh", "--against=new", rocm).statuses
        assert not hipship("check", "--against=new", rocm).findings
    assert statuses == {"all": "unchanged", "old": "skipped", "new": "refreshed"}


ODD_SERIES = {
    "series": b"# Ren\xe9's\r\nmail.patch\r\nsub/dep3.diff -p0 # why\r\n"
    b"bare -R\r\nwheel\r\nempty\r\n#off",
    "mail.patch": ("\ufeffA title\n\n" + MAIL + change("a") + "-- \n2.45.2").replace("\n", "\r\n"),
    "sub/dep3.diff": (
        DEP3
        + change("b").replace(" a/b", " b").replace(" b/b", " b").replace("-6,7 +6,7", "-4,7 +4,7")
    ).encode("latin-1"),
    "bare": diff("c", edited("c"), OLD["c"]),
    "wheel": "# X-Hipship-Formats: wheel\n" + change("d"),
    "empty": "",
}


@pytest.mark.parametrize("flags", [[], ["--format=deb"]])
def test_a_series_comes_back_from_git_byte_for_byte(hipship, tmp_path, flags):
    before = contents(write(tmp_path / "series", ODD_SERIES))
    hipship("to-git", "repository", *flags)
    repository = tmp_path / "repository"
    log = run(repository, "git", "log", "--reverse", "--format=%an|%as|%s", "upstream..").decode()
    assert log.splitlines()[:2] == ["René|2024-06-29|Change a line", "René|2000-01-01|Ours"]
    run(repository, "git", "rebase", "--force-rebase", "upstream")
    shutil.rmtree(tmp_path / "series")
    assert set(hipship("from-git", "repository").statuses.values()) == {"unchanged"}
    assert contents(tmp_path / "series") == before


def test_an_interactive_rebase_reaches_the_series(hipship, tmp_path):
    write(tmp_path / "series", ODD_SERIES)
    hipship("to-git", "repository")
    repository = tmp_path / "repository"
    plan = "sed -i -e '1s/pick/edit/' -e '2s/pick/reword/' -e 3d"
    editors = {"GIT_SEQUENCE_EDITOR": plan, "GIT_EDITOR": "sed -i 1s/Ours/Reworded/"}
    run(repository, "git", "rebase", "--interactive", "upstream", env=editors)
    write(repository, {"a": edited("a", text="amended")})
    assert "not committed" in hipship("from-git", "repository", expect=2).stderr
    run(repository, "git", "commit", "--all", "--amend", "--no-edit")
    assert "middle of a rebase" in hipship("from-git", "repository", expect=2).stderr
    run(repository, "git", "rebase", "--continue", env=editors)
    commit(write(repository, {"logo": b"\0"}), "Add a logo\n\n--- a/x\n+++ b/x")

    for _ in range(2):
        assert hipship("from-git", "repository").statuses == {
            "mail.patch": "changed",
            "sub/dep3.diff": "changed",
            "wheel": "unchanged",
            "empty": "unchanged",
            "add-a-logo.patch": "new",
            "bare": "dropped",
        }
    assert "A title" in (tmp_path / "series/mail.patch").read_text()
    header = (tmp_path / "series/sub/dep3.diff").read_text()
    assert all(part in header for part in ("Subject: Reworded", "René", "More.", "Forwarded: no"))
    hipship("apply")
    assert contents(tmp_path / "tree") == contents(repository)


def test_from_git_reads_any_branch_and_never_drops_an_unknown_patch(hipship, tmp_path):
    commit(tmp_path / "tree")
    commit(write(tmp_path / "tree", {"a": edited("a")}), "Fix a")
    assert hipship("from-git", "tree", "--base=HEAD~").statuses == {"fix-a.patch": "new"}
    before = contents(tmp_path / "series")
    assert hipship("from-git", "tree", "--base=HEAD~").statuses == {"fix-a.patch": "unchanged"}
    assert contents(tmp_path / "series") == before
    write_series(tmp_path / "series", {"other": change("b")})
    assert "other" in hipship("from-git", "tree", "--base=HEAD~", expect=2).stderr


def test_a_rewritten_series_file_keeps_every_comment(hipship, tmp_path):
    files = {"a": change("a").replace(" a/", " ").replace(" b/", " "), "b": change("b")}
    listing = b"# fixes\r\na -p0 # one\r\n# second\r\nb\r\nc\r\n#off"
    write(tmp_path / "series", files | {"c": change("c"), "series": listing})
    hipship("to-git", "git")
    run(tmp_path / "git", "git", "reset", "--hard", "upstream")
    run(tmp_path / "git", "git", "cherry-pick", "ORIG_HEAD", "ORIG_HEAD~2")
    commit(write(tmp_path / "git", {"d": edited("d")}), "New")
    hipship("from-git", "git")
    assert (tmp_path / "series/series").read_bytes() == (
        b"# second\r\nc\r\n# fixes\r\na -p0 # one\r\n#off\r\nnew.patch\r\n"
    )
