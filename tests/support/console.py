"""Runs the commands that a page of the manual shows, and compares their output."""

import re
import subprocess

from support.command import REPOSITORY


def follow(page, directory, environment):
    """Run a page's steps in one shell. Each must print what is shown, where `...` is any lines."""
    steps = _read_steps((REPOSITORY / "docs" / page).read_text())
    script = "".join(f"{{ {command}\n}} 2>&1; printf '\\0%s\\0' $?\n" for command, _ in steps)
    result = subprocess.run(
        ["sh", "-c", script], cwd=directory, env=environment, capture_output=True, input=b""
    )
    parts = result.stdout.decode().split("\0")
    for (command, shown), output, status in zip(steps, parts[:-1:2], parts[1::2], strict=True):
        pattern = r"(?:.*\n)+".join(map(re.escape, shown.split("...\n")))
        assert re.fullmatch(pattern, output), f"$ {command}\n{output}"
        assert status == ("1" if "error: " in shown else "0"), command


def _read_steps(text):
    """Return each command of the `console` blocks, with the output that the page shows.

    A `toml` block whose first line is a comment that names hipship.toml is appended to that file.
    """
    steps = []
    for language, block in re.findall(r"```(console|toml)\n(.*?)```", text, re.S):
        if language == "console":
            steps += [step.split("\n", 1) for step in re.split(r"(?m)^\$ ", block)[1:]]
        elif re.match(r"#.* hipship\.toml", block):
            steps.append((f"cat >>hipship.toml <<'EOF'\n{block}EOF", ""))
    return steps
