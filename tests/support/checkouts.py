"""Files and git checkouts for tests."""

import subprocess


def git(directory, *arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
    command = ["git", *identity, "-c", "protocol.file.allow=always", *map(str, arguments)]
    return subprocess.check_output(
        command, cwd=directory, text=True, stderr=subprocess.PIPE
    ).strip()


def commit(directory, tag=None):
    git(directory, "init", "--quiet")
    git(directory, "add", ".")
    git(directory, "commit", "--quiet", "--allow-empty", "--message=a change")
    if tag:
        git(directory, "tag", tag)


def put(directory, files):
    """Write files, given as names or as a dict of names and contents, and return the directory."""
    for name in files:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(files[name] if isinstance(files, dict) else f"{name}\n")
    return directory
