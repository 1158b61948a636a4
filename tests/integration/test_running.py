"""Time limits, retries, known failures, shards, reruns and interruptions."""

import json
import os
import shlex
import signal
from pathlib import Path

import pytest

from support.command import finish, processes_naming, wait_until
from support.gpus import make_stand_in_deb
from support.prebuilt import outcomes, start_daemon

# With no sandbox a test can leave notes for the next attempt.
HERE = ("--on", "local")


@pytest.mark.parametrize("place", [(), HERE])
def test_the_time_limit_ends_every_process_of_the_tests(prebuilt, tmp_path, place):
    mark = f"sleeper in {tmp_path}"
    prebuilt.write(f"{start_daemon(mark)}; echo begun; trap '' TERM; sleep 999")
    cell = prebuilt.cells(*place, "--timeout", "4", expect=1)["gfx90a"]
    assert "the tests reached the time limit of 4 s" in cell["reason"]
    assert "begun" in Path(cell["logs"][0]).read_text().splitlines()
    wait_until(lambda: not processes_naming(mark), seconds=10)


@pytest.mark.parametrize("place", [(), HERE])
def test_what_a_passing_test_or_its_description_leaves_running_is_ended(prebuilt, tmp_path, place):
    mark = f"sleeper in {tmp_path}"
    describe = json.dumps(f"{start_daemon(mark)}; rm started; echo fine")
    prebuilt.write(start_daemon(mark), more=f"describe = {describe}")
    cells = prebuilt.cells(*place, *prebuilt.emulate("gfx90a"), "--timeout=60")
    assert outcomes(cells) == {"gfx90a": ("passed", "emulated")}
    wait_until(lambda: not processes_naming(mark), seconds=10)


def test_the_end_of_one_cell_leaves_the_processes_of_another_alone(prebuilt, tmp_path):
    results = prebuilt.directory / "dist/results"
    command = f"""test {{arch}} = gfx942 || {{ until test -e '{tmp_path}/pid'; do sleep 0.05; done
            exit; }}
        (setsid sh -c 'echo $$ >pid; cp pid "$0"; exec sleep 999' '{tmp_path}' &)
        until grep -qs '"passed"' '{results}'/*/*.jsonl; do sleep 0.05; done
        kill -0 $(cat pid)"""
    prebuilt.write(command, "gfx90a gfx942")
    cells = prebuilt.cells(*HERE, *prebuilt.emulate("gfx90a gfx942"), "--jobs=2", "--timeout=60")
    assert [cell["status"] for cell in cells.values()] == ["passed", "passed"]


def test_the_time_limit_also_ends_a_library_that_hangs_as_it_loads(prebuilt, tmp_path):
    mark = f"sleeper in {tmp_path}"
    script = json.dumps(f"setsid sh -c 'sleep 999; :' '{mark}'")
    (tmp_path / "hangs.c").write_text(
        "int system(const char*);\n"
        f"__attribute__((constructor)) void hang(void) {{ system({script}); }}\n"
    )
    prebuilt.write()
    prebuilt.artifacts = make_stand_in_deb(tmp_path, tmp_path / "hangs.c")
    assert ".so hung" in prebuilt.cells(*HERE, "--timeout=1", expect=1)["gfx90a"]["reason"]
    assert not processes_naming(mark)


def test_a_description_that_fails_on_the_host_fails_only_its_own_cell(prebuilt):
    prebuilt.write("true", "gfx90a gfx942", 'describe = "test {arch} = gfx942 && echo fine"')
    cells = prebuilt.cells(*HERE, expect=1)
    assert outcomes(cells) == {"gfx90a": ("failed", "host"), "gfx942": ("passed", "host")}
    assert "describing gfx90a failed" in cells["gfx90a"]["reason"]


def test_a_shard_that_has_not_run_on_the_new_source_is_missing(prebuilt):
    prebuilt.write("true", "gfx90a gfx942")
    prebuilt.run(*HERE, "--shard=1/2")
    prebuilt.run(*HERE, "--shard=2/2")
    (prebuilt.directory / "source/new").touch()
    prebuilt.run(*HERE, "--shard=1/2")
    summary = prebuilt.hipship("report", "--json", expect=1).json["summary"]
    assert summary == "1 passed on the host, 1 missing"


def test_retries_known_failures_and_expectations(prebuilt, tmp_path):
    command = f"""case {{arch}} in
        gfx90a) test -e '{tmp_path}/tried' || {{ touch '{tmp_path}/tried'; exit 1; }} ;;
        gfx942|gfx906) python3 -c 'import os; os.abort()' ;;
    esac"""
    rules = """
        describe = "echo 'rocblas (hipblaslt: no kernels)'"
        retries = 1
        expect = [{cells = "*-gfx1030", shows = "hipblaslt"}, {cells = "*", shows = "rocblas"}]
        known-failures = [
            {cells = "rocm5.7-gfx942 rocm5.7-gfx1100", reason = "an old runtime"},
            {cells = "*-gfx906", reason = "not here", levels = "hardware"},
        ]"""
    archs = "gfx90a gfx942 gfx906 gfx1100 gfx1030"
    prebuilt.write(command, archs, rules)
    cells = prebuilt.cells(*HERE, *prebuilt.emulate(archs), expect=1)
    assert {arch: (c["status"], c["marks"], c["attempts"]) for arch, c in cells.items()} == {
        "gfx90a": ("passed", ["flaky"], 2),
        "gfx942": ("skipped", ["known failure"], 1),
        "gfx906": ("failed", [], 2),
        "gfx1100": ("passed", ["unexpected pass"], 1),
        "gfx1030": ("failed", [], 1),
    }
    assert "SIGABRT" in cells["gfx906"]["reason"]
    assert cells["gfx942"]["reason"].startswith("an old runtime")
    assert "should show 'hipblaslt', but shows 'rocblas (" in cells["gfx1030"]["reason"]


def test_each_cell_that_fell_back_on_the_host_is_named(prebuilt):
    rules = 'describe = "echo slow"\nexpect = [{cells = "*", shows = "fast"}]'
    prebuilt.write("true", "gfx90a gfx942", rules)
    assert prebuilt.run(expect=1).stderr.count("should show 'fast', but shows 'slow'") == 2


def test_a_failure_prints_the_command_that_reproduces_it_and_failed_reruns_it(prebuilt):
    prebuilt.write("test {arch} != gfx942", "gfx90a gfx942")
    flags = [*HERE, *prebuilt.emulate("gfx90a gfx942")]
    assert "Run without it first" in prebuilt.run(*flags, "--failed", expect=2).stderr
    printed = prebuilt.run(*flags, expect=1).stderr.split("To run rocm5.7-gfx942 again: ")[1]
    program, *arguments = shlex.split(printed)
    assert program == "hipship"
    again = prebuilt.hipship(*arguments, "--json", expect=1).json["cells"]
    assert [(cell["arch"], cell["level"]) for cell in again] == [("gfx942", "emulated")]

    prebuilt.write("true", "gfx90a gfx942")
    assert outcomes(prebuilt.cells(*flags, "--failed")) == {"gfx942": ("passed", "emulated")}
    assert prebuilt.cells(*flags, "--failed") == {}


def test_a_pass_at_a_lower_level_does_not_clear_a_failure(prebuilt):
    prebuilt.write("test {level} = host")
    prebuilt.run(*HERE, *prebuilt.emulate("gfx90a"), expect=1)
    for _ in range(2):
        cell = prebuilt.cells(*HERE, "--failed", expect=1)["gfx90a"]
        assert "required, but it ran at host: there is no GPU or emulator" in cell["reason"]
        assert "--require=emulated" in cell["reproduce"]
    cells = prebuilt.cells(*HERE, "--failed", "--max-level=host")
    assert outcomes(cells) == {"gfx90a": ("passed", "host")}


@pytest.mark.parametrize(
    ("number", "status", "place"),
    [
        (signal.SIGINT, 130, ()),
        (signal.SIGINT, 130, HERE),
        (signal.SIGKILL, -9, ()),
        (signal.SIGKILL, -9, HERE),
    ],
)
def test_an_interrupted_run_keeps_the_cells_that_ended(prebuilt, tmp_path, number, status, place):
    mark = f"sleeper in {tmp_path}"
    command = f"test {{arch}} = gfx90a && exit; {start_daemon(mark)}; echo begun; sleep 999"
    prebuilt.write(command, "gfx90a gfx942")
    flags = [*place, *prebuilt.emulate("gfx90a gfx942")]
    child = prebuilt.start(*flags, "--jobs=2")

    def has_one_result():
        return any('"passed"' in file.read_text() for file in prebuilt.directory.rglob("*.jsonl"))

    def has_begun():
        return any("\nbegun\n" in file.read_text() for file in prebuilt.directory.rglob("*.log"))

    wait_until(lambda: has_one_result() and has_begun(), child)
    os.kill(child.pid, number)
    finish(child, status)
    wait_until(lambda: not processes_naming(mark), seconds=10)
    prebuilt.write("true", "gfx90a gfx942")
    assert list(prebuilt.cells(*flags, "--failed")) == ["gfx942"]
