"""Finding the cause of a failure, and its remedy."""

import pytest

from hipship.util.errors import MachineError, failure, first_error
from hipship.util.namespaces import remedy

NOISE = "[1/9] g++ -Werror=format-security -c error.cpp\nFAILED: [code=1] a.o\n"
AFTERMATH = "\nninja: build stopped: subcommand failed.\nERROR Backend subprocess exited\n"


@pytest.mark.parametrize(
    "line",
    [
        "/build/source/a.cpp:3:1: error: unknown type name 'flaot'",
        "/build/source/a.hip:1:10: fatal error: 'x.h' file not found",
        "clang++: error: invalid target ID 'gfx1201'",
        "a.cpp:(.text+0x5): undefined reference to `f()'",
        "/usr/bin/ld: cannot find -lomp: No such file or directory",
        "error: <inline asm>:1:2: instruction not supported on this GPU",
        "dh_install: warning: libdemo-fast missing files: usr/lib/fast.so",
        "dpkg-checkbuilddeps: error: unmet build dependencies: libfoo-dev",
        "E: libdemo0: custom-library-search-path RUNPATH /build",
        "FAILED tests/test_sum.py::test_sum - assert 1 == 2",
        "OSError: /usr/lib/plugin.so: undefined symbol: missing",
    ],
)
def test_finds_the_cause_and_not_its_consequences(line):
    assert first_error(NOISE + line + AFTERMATH) == line


def test_pips_own_error_for_a_failed_subprocess_gives_way_to_the_cause():
    cause = "ERROR: No matching distribution found for nothing"
    assert first_error(f"  error: subprocess-exited-with-error\n\n      {cause}\n") == cause


def test_takes_the_first_of_several_errors_without_its_colours():
    output = (
        "a.c:1:1: warning: x\n\x1b[1ma.c:2:1: \x1b[31merror: \x1b[0mfirst\na.c:3:1: error: next"
    )
    assert first_error(output) == "a.c:2:1: error: first"


def test_a_cmake_error_includes_its_indented_message():
    output = "CMake Error at a.cmake:3 (message):\n  FAST is ON,\n  but missing\nCall Stack\n"
    assert first_error(output) == "CMake Error at a.cmake:3 (message): FAST is ON, but missing"


def test_a_full_disk_is_a_machine_error():
    error = failure("the build", "a.c:1:1: fatal error: can't write a.o: No space left on device")
    assert isinstance(error, MachineError)


def test_the_remedy_names_the_sysctl_that_blocks_user_namespaces(tmp_path):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text("1\n")
    assert "sysctl -w kernel.apparmor_restrict_unprivileged_userns=0" in remedy(tmp_path)
