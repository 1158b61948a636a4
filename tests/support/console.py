"""Following the `console` blocks of a page of the manual."""

import re
import subprocess

from support.command import REPOSITORY


def follow(page, directory, environment):
    """Each command must print what the page shows, where `...` stands for any lines."""
    blocks = re.findall(r"```console\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.S)
    steps = [step.split("\n", 1) for step in re.split(r"(?m)^\$ ", "".join(blocks))[1:]]
    script = "".join(f"{{ {command}; }} 2>&1; printf '\\0%s\\0' $?\n" for command, _ in steps)
    result = subprocess.run(
        ["sh", "-c", script], cwd=directory, env=environment, capture_output=True, input=b""
    )
    parts = result.stdout.decode().split("\0")
    for (command, shown), output, status in zip(steps, parts[:-1:2], parts[1::2], strict=True):
        pattern = r"(?:.*\n)+".join(map(re.escape, shown.split("...\n")))
        assert re.fullmatch(pattern, output), f"$ {command}\n{output}"
        assert status == ("1" if "error: " in shown else "0"), command
