"""Copies this checkout, with its uncommitted changes, into a new git repository."""

import subprocess

from hipship.util.source_tree import scan_tree
from support.command import REPOSITORY


def committed_copy(directory, added_files=()):
    scan_tree(REPOSITORY).copy_to(directory)
    for name, text in dict(added_files).items():
        (directory / name).write_text(text)
    git = ["git", "-C", directory, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "--all"], ["commit", "--no-gpg-sign", "--message=all"]):
        subprocess.run([*git, *command], check=True, stdout=subprocess.DEVNULL)
    return directory
