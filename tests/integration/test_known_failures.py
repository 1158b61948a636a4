"""A known failure excuses what it names, and no second failure. The test runners are real."""

import re
import shlex
import shutil
import subprocess
import sys

from support.wheels import make_wheel

HERE = ("--on", "local")
PYTHON = shlex.quote(sys.executable)
PYTEST = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {PYTHON} -m pytest"
ARCHS = "gfx900 gfx906 gfx908 gfx90a gfx90c gfx942 gfx1010 gfx1030 gfx1100 gfx1101 gfx1102"
KNOWN, FAILED = ("skipped", ["known failure"]), ("failed", [])
FILES = {
    "test_it.py": """
import os, pytest
def test_known(): assert False
@pytest.mark.parametrize("sign", "*+")
def test_new(sign): assert sign not in os.environ.get("NEW", "")
def test_crash():
    if "CRASH" in os.environ: os.abort()
""",
    "unit.py": """
import os, unittest
class Case(unittest.TestCase):
    def test_known(self): self.fail()
    def test_new(self): assert "NEW" not in os.environ
""",
    "CTestTestfile.cmake": """
add_test(test_known false)
add_test("new one" printenv HOME)
""",
}


def entry(*lines):
    return "\n".join(["", "[[test.known-failures]]", 'cells = "*"', 'reason = "old"', *lines, ""])


def run_each(prebuilt, commands, rules, *flags, expect=1):
    """Run each command as a cell of its own. Return their outcomes, and the whole result."""
    archs = ARCHS.split()[: len(commands)]
    cases = "\n".join(f"{arch}) {text} ;;" for arch, text in zip(archs, commands, strict=True))
    prebuilt.write(f"case {{arch}} in\n{cases}\nesac", " ".join(archs), rules)
    for name, text in FILES.items():
        (prebuilt.directory / "source" / name).write_text(text)
    result = prebuilt.run(*HERE, *prebuilt.emulate(" ".join(archs)), *flags, expect=expect)
    cells = [result.cells[f"rocm5.7-{arch}"] for arch in archs]
    return [(cell["status"], cell["marks"]) for cell in cells], result


def lines_to_add(result):
    return re.findall(r"\[\[test.known-failures\]\] table: (.*)", result.stderr)


def test_only_the_tests_that_are_named_may_fail(prebuilt):
    unittest = f"cd {{source}} && {PYTHON} -m unittest unit"
    expected = {
        f"{PYTEST} {{source}}": KNOWN,
        f"NEW=+ {PYTEST} {{source}}": FAILED,
        f"NEW=+ {PYTEST} -qq -rN {{source}}": FAILED,
        f"{PYTEST} -x {{source}}": FAILED,
        f"CRASH=1 {PYTEST} -v {{source}}": FAILED,
        f"NEW=+ {PYTEST} -rN {{source}}; {PYTEST} {{source}}": FAILED,
        unittest: KNOWN,
        f"export NEW=1; {unittest}": FAILED,
        "cd {source} && ctest": KNOWN,
        "cd {source} && env -u HOME ctest": FAILED,
        "exit 1": FAILED,
    }
    outcomes, result = run_each(prebuilt, list(expected), entry('tests = "test_known"'))
    assert dict(zip(expected, outcomes, strict=True)) == expected
    assert {line for line in lines_to_add(result) if line.startswith("tests")} == {
        'tests = ["test_it.py::test_new[+]"]',
        'tests = ["test_it.test_new[+]"]',
        'tests = ["unit.Case.test_new"]',
        'tests = ["new one"]',
    }


def test_a_known_test_hides_no_later_command_that_ends_in_another_way(prebuilt):
    joined = f"{PYTEST} {{source}}; status=$?; LATER && exit $status"
    commands = [joined.replace("LATER", later) for later in ("true", "./absent", "(exit 3)")]
    rules = entry('tests = "test_known"')
    assert run_each(prebuilt, commands, rules)[0] == [KNOWN, FAILED, FAILED]


def test_an_entry_without_tests_gives_the_line_that_excuses_those_tests_alone(prebuilt):
    outcomes, result = run_each(prebuilt, [f"NEW=* {PYTEST} {{source}}", "exit 1"], entry())
    assert outcomes == [FAILED, KNOWN]
    (line,) = lines_to_add(result)
    commands = [f"NEW={signs} {PYTEST} {{source}}" for signs in ("'*'", "'*+'")]
    assert run_each(prebuilt, commands, entry(line))[0] == [KNOWN, FAILED]


def test_a_known_crash_hides_no_test_that_failed_before_it(prebuilt):
    commands = [f"CRASH=1 {PYTEST} {flag} {{source}}" for flag in ("-k crash", "", "-q", "-v")]
    outcomes, _ = run_each(prebuilt, commands, entry('message = "SIGABRT"'))
    assert outcomes == [KNOWN, FAILED, FAILED, FAILED]


def test_a_known_failure_hides_no_fallback_and_a_known_description_no_test(prebuilt):
    rules = """
        describe = "test {arch} = gfx900 && echo slow || { echo error: no queue; false; }"
        expect = [{cells = "*", shows = "fast"}]"""
    rules += entry('tests = "test_known"') + entry('message = "no queue"')
    commands = [f"{PYTEST} {{source}}", "exit 3", "true"]
    outcomes, result = run_each(prebuilt, commands, rules)
    assert outcomes == [FAILED, FAILED, KNOWN]
    assert "should show 'fast'" in result.cells["rocm5.7-gfx900"]["reason"]


def test_only_a_new_failure_is_retried_and_it_is_flaky_if_the_retry_passes(prebuilt, tmp_path):
    once = f"mkdir '{tmp_path}/tried' && export NEW=+"
    commands = [f"{PYTEST} {{source}}", f"{once}; {PYTEST} {{source}}"]
    rules = entry('tests = "test_it.py::test_kn*"')
    outcomes, result = run_each(prebuilt, commands, rules, "--retries=2", expect=0)
    assert outcomes == [KNOWN, ("skipped", ["known failure", "flaky"])]
    assert [cell["attempts"] for cell in result.cells.values()] == [1, 2]


def test_a_failed_test_fails_its_cell_though_a_pipe_drops_the_status(prebuilt):
    commands = [
        f"{PYTEST} -qq {{source}} | cat",
        "cd {source} && ctest | cat",
        f"{PYTEST} {{source}} || {PYTEST} -k crash {{source}}",
    ]
    assert run_each(prebuilt, commands, "")[0] == [FAILED, FAILED, ("passed", [])]


def add_wheel(prebuilt, tmp_path, files=None):
    """Add a second format, which is tested after the deb."""
    make_wheel(tmp_path / "artifacts", "zebra", files=files)
    shutil.copy(prebuilt.artifacts, tmp_path / "artifacts")
    prebuilt.artifacts = tmp_path / "artifacts"


def test_one_formats_known_failure_hides_none_of_another(prebuilt, tmp_path):
    add_wheel(prebuilt, tmp_path)
    is_wheel = 'test -d "${PYTHONPATH%%:*}/zebra"'
    commands = ["exit 1", f"{is_wheel} && exit 2; exit 1", f"{is_wheel} && exit 77; exit 1"]
    assert run_each(prebuilt, commands, entry())[0] == [KNOWN, FAILED, FAILED]
    commands = [f"{is_wheel} && exit {status}; sleep 999" for status in (0, 1)]
    rules = entry('message = "time limit"')
    assert run_each(prebuilt, commands, rules, "--timeout=3", "--jobs=2")[0] == [KNOWN, FAILED]


def test_a_library_that_does_not_load_needs_an_entry_of_its_own(prebuilt, tmp_path):
    compiler = ["gcc", "-shared", "-xc", "-", "-o", tmp_path / "libz.so"]
    subprocess.run(compiler, input=b"void gone(void); void f(void) { gone(); }", check=True)
    add_wheel(prebuilt, tmp_path, {"zebra/libz.so": (tmp_path / "libz.so").read_bytes()})
    assert run_each(prebuilt, ["true"], entry() + entry('tests = "*"'))[0] == [FAILED]
    rules = entry('message = "undefined symbol: gone"')
    assert run_each(prebuilt, ["true", "false"], rules)[0] == [KNOWN, FAILED]
