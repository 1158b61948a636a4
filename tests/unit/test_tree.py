"""Hashing and copying a directory's source files."""

import os

import pytest

from hipship.util.errors import BadInputError
from hipship.util.source_tree import scan_tree
from support.checkouts import git, put


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source/src").mkdir(parents=True)
    (tmp_path / "source/src/main.cpp").write_text("int main() {}\n")
    return tmp_path / "source"


@pytest.mark.parametrize(
    "change",
    [
        lambda file: file.write_text("int main() { }\n"),
        lambda file: file.chmod(0o755),
        lambda file: file.rename(file.with_name("other.cpp")),
        lambda file: file.with_name("link").symlink_to("main.cpp"),
    ],
    ids=["contents", "mode", "name", "link"],
)
def test_the_digest_follows_a_change(source, change):
    before = scan_tree(source).digest
    change(source / "src/main.cpp")
    assert scan_tree(source).digest != before


def test_the_digest_ignores_dates_the_umask_and_generated_directories(source):
    before = scan_tree(source).digest
    os.utime(source / "src/main.cpp", (0, 0))
    (source / "src/main.cpp").chmod(0o660)
    put(
        source,
        ["b/CMakeCache.txt", "env/pyvenv.cfg", "src/__pycache__/x.pyc", "dist/rocm7.2/x.whl"],
    )
    assert scan_tree(source, leave_out=[source / "dist/rocm7.2"]).digest == before


def test_a_checkouts_source_is_what_is_tracked_or_neither_ignored_nor_hidden(source):
    put(source, ["notes.log", "kept.log", "new.cpp", "deleted.cpp", "module/inner.cpp"])
    (source / ".gitignore").write_text("*.log\n")
    git(source, "init")
    git(source / "module", "init")
    git(source, "add", "--force", "kept.log", "deleted.cpp")
    (source / "deleted.cpp").unlink()
    expected = ["kept.log", "module/inner.cpp", "new.cpp", "src/main.cpp"]
    assert list(scan_tree(source).entries) == expected


def test_a_copy_keeps_inner_links_and_replaces_outward_ones_by_their_targets(source, tmp_path):
    put(tmp_path, ["LICENSE", "vendor/lib.h"])
    (source / "LICENSE").symlink_to("../LICENSE")
    (source / "vendor").symlink_to("../vendor")
    (source / "main.cpp").symlink_to("src/main.cpp")
    (tmp_path / "deep").mkdir()
    copy = scan_tree(source).copy_to(tmp_path / "deep/copy").directory
    assert (copy / "main.cpp").is_symlink()
    assert (copy / "LICENSE").read_text() == "LICENSE\n"
    assert (copy / "vendor/lib.h").read_text() == "vendor/lib.h\n"


def test_a_link_to_a_parent_is_refused(source):
    (source / "up").symlink_to("..")
    with pytest.raises(BadInputError, match="links to a directory that contains it"):
        scan_tree(source)


def test_a_copys_digest_covers_changes_made_after_the_scan(source, tmp_path):
    put(source, ["gone.cpp"])
    tree = scan_tree(source)
    (source / "src/main.cpp").write_text("edited")
    (source / "gone.cpp").unlink()
    assert tree.copy_to(tmp_path / "copy").digest == scan_tree(source).digest != tree.digest
