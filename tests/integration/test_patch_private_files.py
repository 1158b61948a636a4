"""Which files of a tree reach a patch, and from there every source package."""

import hashlib
import shutil
from pathlib import Path

import pytest

from support.patching import commit, diff, on_series, patch_command, run, write, write_series
from support.serving import serving

SOURCE = {"a": "old\n", ".gitignore": "*.key\nconfigure\n", ".clang-format": "old\n"}
PRIVATE = dict.fromkeys([".env", ".aws/credentials", "src/.netrc", "my.key"], "SECRET\n")


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setenv("HIPSHIP_CACHE", str(tmp_path / "cache"))
    write(tmp_path / "old", SOURCE)
    write_series(tmp_path / "series", {})
    return write(tmp_path / "tree", SOURCE)


def hipship(tree, *arguments, **options):
    return on_series(tree.parent, *arguments, **options)


def files_in(tree, patch):
    lines = run(tree.parent, "git", "apply", "--numstat", f"series/{patch}").decode().splitlines()
    return {line.split("\t")[2] for line in lines}


@pytest.mark.parametrize("in_git", [True, False])
def test_new_leaves_out_new_hidden_and_ignored_files(tree, in_git):
    flags = [] if in_git else ["--against=old"]
    if in_git:
        commit(tree)
    write(tree, PRIVATE)
    assert ".env" in hipship(tree, "new", "p", *flags, expect=2).stderr
    write(tree, {"a": "new\n", ".clang-format": "new\n", "src/b": "new\n"})
    assert ("note", "left-out") in hipship(tree, "new", "p", *flags).codes
    assert files_in(tree, "p.patch") == {"a", ".clang-format", "src/b"}


@pytest.mark.parametrize("in_git", [True, False])
def test_new_takes_the_hidden_and_ignored_files_that_are_named(tree, in_git):
    if in_git:
        commit(tree)
    write(tree, PRIVATE | dict.fromkeys([".ci/run", ".ci/.env", ".ci/x.key", "src/b"], "new\n"))
    only = [f"--only={path}" for path in (".ci", "./.env", "my.key", "src", "../old/a")]
    hipship(tree, "new", "p", "--against=old", *only)
    assert files_in(tree, "p.patch") == {".ci/run", ".env", "my.key", "src/b"}
    write(tree, {".ci/run": "newer\n"})
    hipship(tree, "new", "q", "--against=old")
    assert files_in(tree, "q.patch") == {".ci/run"}


def test_new_takes_a_staged_hidden_file_and_no_untracked_link_out_of_a_checkout(tree):
    commit(tree)
    (tree / "outside").symlink_to(write(tree.parent / "home", {"token": "SECRET\n"}))
    run(write(tree, {".editorconfig": "new\n"}), "git", "add", ".editorconfig")
    hipship(tree, "new", "p", "--only=.", "--only=outside/token")
    assert files_in(tree, "p.patch") == {".editorconfig"}


def test_new_does_not_compare_an_untracked_hidden_file_with_a_copy_of_it(tree):
    commit(tree)
    write(tree.parent / "old", {".env": "EARLIER SECRET\n"})
    write(tree, PRIVATE | {"a": "new\n"})
    hipship(tree, "new", "p", "--against=old")
    assert files_in(tree, "p.patch") == {"a"}


def test_new_takes_edits_to_a_member_of_the_release_that_is_ignored(tree):
    write(tree.parent / "old", {"configure": "old\n"})
    shutil.make_archive(tree.parent / "release", "tar", tree.parent, "old")
    write(tree, {"configure": "new\n"})
    hipship(tree, "new", "p", "--against=release.tar")
    assert files_in(tree, "p.patch") == {"configure"}


def test_new_does_not_remove_what_a_sparse_checkout_lacks(tree):
    commit(write(tree, {"docs/manual": "text\n", "src/b": "old\n"}))
    run(tree, "git", "sparse-checkout", "set", "src")
    write(tree, {"src/b": "new\n"})
    hipship(tree, "new", "p")
    assert files_in(tree, "p.patch") == {"src/b"}


def test_a_resolved_conflict_takes_a_new_hidden_file_only_if_it_is_staged(tree):
    write_series(tree.parent / "series", {"p": diff("a", "old\n", "ours\n")})
    write(tree.parent / "new", SOURCE | {"a": "theirs\n"})
    hipship(tree, "refresh", "--against=new", expect=1)
    work = write(tree / ".hipship/refresh", PRIVATE | dict.fromkeys(["a", "b", ".ci"], "both\n"))
    run(work, "git", "add", ".ci")
    hipship(tree, "refresh", "--continue")
    assert files_in(tree, "p") == {"a", "b", ".ci"}


def test_to_git_and_from_git_leave_private_files_out(tree):
    commit(tree)
    write(tree, PRIVATE)
    (tree / "outside").symlink_to(write(tree.parent / "home", {"token": "SECRET\n"}))
    hipship(tree, "to-git", "git")
    repository = tree.parent / "git"
    assert set(run(repository, "git", "ls-files").decode().split()) == set(SOURCE)
    commit(write(repository, {"a": "new\n"}), "p")
    write(repository, PRIVATE)
    hipship(tree, "from-git", "git")
    assert files_in(tree, "p.patch") == {"a"}


def test_ignored_files_of_a_fetched_source_are_part_of_it(tree):
    directory = tree.parent
    write(directory / "old", {"configure": "old\n"})
    archive = Path(shutil.make_archive(directory / "release", "gztar", directory, "old"))
    with serving(directory) as url:
        sha256 = hashlib.sha256(archive.read_bytes()).hexdigest()
        source = f'{{url = "{url}/{archive.name}", sha256 = "{sha256}"}}'
        package = f'name = "x"\npatches = "series"\nsource = {source}\n'
        write(directory, {"hipship.toml": f'matrix.archs = "gfx90a"\n[package]\n{package}'})
        patch_command(directory, "to-git", "git")
    assert (directory / "git/configure").exists()
    write(tree, {"configure": "new\n"})
    patch_command(directory, "new", "p", "--tree=tree")
    assert files_in(tree, "p.patch") == {"configure"}
