"""--verbose with commands that run in an SDK."""

import re

from support.command import finish


def test_each_cells_output_is_marked_masked_and_shown_as_it_comes(prebuilt, tmp_path):
    # The command fails unless the test answers its line within a minute.
    wait = f"until test -e '{tmp_path}/seen'; do sleep 0.05; done"
    command = f'seq 60; echo "got $MY_TOKEN"; timeout 60 sh -c "{wait}"'
    prebuilt.write(command, archs="gfx90a,gfx1030")
    flags = ["--on=local", *prebuilt.emulate("gfx90a,gfx1030"), "--verbose"]
    child = prebuilt.start(*flags, env={"MY_TOKEN": "hunter2-of-the-job"})
    stderr = ""
    for line in child.stderr:
        stderr += line
        if line.endswith("] got ***\n"):
            (tmp_path / "seen").touch()
    finish(child)
    cells = re.findall(r"(?m)^\[test (\S+) .*#\d+\] got \*\*\*$", stderr)
    assert sorted(cells) == ["rocm5.7-gfx1030", "rocm5.7-gfx90a"]
    assert "hunter2" not in stderr


def test_the_flag_after_two_dashes_belongs_to_the_command(hipship):
    outcome = hipship("sdk", "run", "5.7", "--", "printf", "%s", "--verbose")
    assert outcome.stdout == "--verbose"
    assert "] $ " not in outcome.stderr
    assert (
        "printf %s ok\n"
        in hipship("sdk", "run", "5.7", "--verbose", "--", "printf", "%s", "ok").stderr
    )
