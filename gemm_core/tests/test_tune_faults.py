"""The tuner on fake GPUs, whose solutions are fast, slow or wrong, or hang, crash or use memory."""

import signal
import time
from pathlib import Path

import pytest
import yaml
from tuning_support import User, float32, once_is_enough

from gemm_core._constants import ROCM

pytestmark = once_is_enough
LIBRARIES = ("--backend", "hipblaslt", "--backend", "rocblas", "--rotating_tensor", "0")
SHAPE = float32(4, 3, 2)


@pytest.fixture
def user(tmp_path, stand_ins):
    (tmp_path / "trace").mkdir()
    return User(
        tmp_path, ROCM, **stand_ins, SOLUTIONS_hipblaslt="", SCRIPT_TRACE=str(tmp_path / "trace")
    )


def runs(user):
    """Return m, the solution, the device and the process of everything that has run."""
    return [tuple(path.name.split("-")) for path in (user.directory / "trace").iterdir()]


def wait_until(condition):
    end = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.02)


def has_ended(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


def test_faults_are_recorded_and_skipped(user):
    solutions = {"SOLUTIONS_hipblaslt": "slow hang abort wrong close", "SOLUTIONS_rocblas": "fast"}
    (result,) = user.tune([SHAPE], *LIBRARIES, "--timeout", "2", **solutions)
    faults = {fault["name"]: (fault["status"], fault["detail"]) for fault in result["faults"]}
    assert faults.pop("hang") == ("hung", "no answer in 2 s")
    assert faults.pop("abort") == ("crashed", "Aborted: last words")
    assert faults.pop("wrong")[1].startswith("row 3, column 2 is ")
    assert not faults
    assert {name: status for _, source, name, status in user.trials() if source == "hipblaslt"} == {
        "": "ok", "close": "ok", "slow": "slow", "hang": "hung", "abort": "crashed",
        "wrong": "wrong",
    }  # fmt: skip
    entry = result["entry"]
    assert (result["status"], entry["backend"], entry["settings"]) == ("tuned", "rocblas", "fast")
    assert (entry["microseconds"], entry["default_microseconds"]) == (500, 1000)
    assert user.matmul(SHAPE)["tuned"] == "the kernel fast"
    wait_until(lambda: all(has_ended(process) for *_, process in runs(user)))


def test_a_candidate_that_takes_too_much_memory_is_ended(user):
    (result,) = user.tune([SHAPE], *LIBRARIES, "--memory", "0.3", SOLUTIONS_hipblaslt="hog fast")
    assert [(fault["name"], fault["status"]) for fault in result["faults"]] == [("hog", "memory")]
    assert result["entry"]["settings"] == "fast"


def test_a_gain_within_the_noise_keeps_the_default_and_still_gives_an_entry(user):
    (result,) = user.tune([SHAPE], *LIBRARIES, "--o", "out.yaml", SOLUTIONS_hipblaslt="close")
    assert (result["status"], result["entry"]["settings"]) == ("default", "")
    (written,) = yaml.safe_load((user.directory / "out.yaml").read_text())
    assert (written["M"], written["backend"], written["tuned"]) == (4, "hipblaslt", False)


@pytest.mark.parametrize("script", ["run:miscount", "run:abort", "list:abort"])
def test_a_faulty_default_or_library_loses_to_a_sound_one(user, script):
    (result,) = user.tune([SHAPE], *LIBRARIES, SCRIPT_hipblaslt=script, SOLUTIONS_rocblas="fast")
    assert [fault["source"] for fault in result["faults"]] == ["hipblaslt"]
    assert result["entry"]["backend"] == "rocblas"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "SIGKILL"])
def test_the_same_command_resumes_after_a_stop(user, stop):
    output, large, small = user.directory / "out.yaml", float32(9, 3, 2), float32(4, 3, 2)
    command = ["-m", "gemm_core", "tune", user.shapes_file(small, large), *LIBRARIES, "--o", output]
    variables = {"SOLUTIONS_hipblaslt": "slow1 slow2 hang fast", "SCRIPT_HANG_AT_M": "4"}

    def hangs():
        assert not output.exists() or isinstance(yaml.safe_load(output.read_text()), list)
        is_hanging = ("4", "hang") in [run[:2] for run in runs(user)]
        return is_hanging and (str(small), "hipblaslt", "slow2", "slow") in user.trials()

    with user.start(*command, **variables) as tuner:
        wait_until(hangs)
        tuner.send_signal(stop)
        errors = tuner.communicate(timeout=60)[1]
    assert tuner.returncode == (130 if stop == signal.SIGINT else -signal.SIGKILL)
    assert "Traceback" not in errors
    wait_until(lambda: all(has_ended(process) for *_, process in runs(user)))
    assert [line["M"] for line in yaml.safe_load(output.read_text())] == [9]
    assert "hung" not in [status for *_, status in user.trials()]

    before = set(runs(user))
    process = user.python(*command, **variables | {"SCRIPT_HANG_AT_M": "0"})
    new_runs = {run[:2] for run in set(runs(user)) - before}
    assert new_runs == {("4", ""), ("4", "hang"), ("4", "fast")}
    assert "from an earlier run" in process.stdout
    lines = yaml.safe_load(output.read_text())
    assert [(line["M"], line["us"]) for line in lines] == [(9, 500), (4, 500)]


def test_a_hang_does_not_use_up_the_budget_and_is_no_fault_before_the_timeout(user):
    flags = "--budget", "24", "--timeout", "3000"
    (result,) = user.tune([SHAPE], *LIBRARIES, *flags, SOLUTIONS_hipblaslt="hang fast")
    assert (result["status"], result["entry"]["settings"]) == ("tuned", "fast")
    assert (result["candidates"]["late"], result["faults"]) == (1, [])


def test_the_budget_ends_a_run_whose_default_hangs(user):
    flags = "--budget", "6", "--timeout", "3000"
    (result,) = user.tune([SHAPE], *LIBRARIES, *flags, SCRIPT_hipblaslt="run:hang")
    assert (result["status"], result["faults"]) == ("unfinished", [])


def test_a_candidate_that_hit_a_limit_is_retried_with_other_limits(user):
    def result(timeout, hangs_at):
        flags, variables = ("--timeout", timeout), {"SCRIPT_HANG_AT_M": hangs_at}
        (result,) = user.tune([SHAPE], *LIBRARIES, *flags, SOLUTIONS_hipblaslt="hang", **variables)
        return [fault["status"] for fault in result["faults"]]

    assert result("2", hangs_at="4") == ["hung"]
    assert result("2", hangs_at="0") == ["hung"]
    assert result("20", hangs_at="0") == []


def test_repeating_an_earlier_command_keeps_what_a_later_one_gained(user):
    user.tune([SHAPE], *LIBRARIES)
    user.tune([SHAPE], *LIBRARIES, "--exhaustive", SOLUTIONS_hipblaslt="fast")
    (result,) = user.tune([SHAPE], *LIBRARIES)
    assert result["entry"]["settings"] == "fast"


def test_progress_shows_the_best_so_far_and_the_time_left(user):
    command = "-m", "gemm_core", "tune", user.shapes_file(SHAPE), *LIBRARIES, "--timeout", "3000"
    with user.start(*command, SOLUTIONS_hipblaslt="fast hang") as tuner:
        line = next(line for line in tuner.stderr if "best 500" in line)
        tuner.send_signal(signal.SIGINT)
    assert line.startswith(f"[1/1] {SHAPE}: 3 tried, best 500.0 us in hipblaslt, at most ")


@pytest.mark.parametrize(
    ("flags", "devices"), [("", {"0", "1"}), ("--ngpus 1", {"0"}), ("--gpu_ids 1", {"1"})]
)
def test_every_gpu_works_on_a_single_shape_unless_told_otherwise(user, flags, devices):
    solutions = " ".join(f"slow{number}" for number in range(12))
    user.tune(
        [SHAPE], *LIBRARIES, *flags.split(), SCRIPT_hip="devices:two", SOLUTIONS_hipblaslt=solutions
    )
    assert {device for _, name, device, _ in runs(user) if name.startswith("slow")} == devices
    assert len([run for run in runs(user) if run[1].startswith("slow")]) == 12


def test_each_model_of_gpu_gets_its_own_entry(user):
    scripts = dict.fromkeys(
        ["SCRIPT_hipblaslt", "SCRIPT_rocblas", "SCRIPT_hip"], "devices:two devices:unlike"
    )
    results = user.tune([SHAPE], *LIBRARIES, **scripts)
    models = [result["entry"]["device"].partition(" (")[0] for result in results]
    assert models == ["Scripted", "Scripted II"]
    assert user.tuning_file.read_text().count("\nentry\t") == 2


def test_a_new_library_or_again_measures_afresh(user):
    for flags, script in [((), ""), (("--again",), ""), ((), "library:newer")]:
        before = set(runs(user))
        user.tune([SHAPE], *LIBRARIES, *flags, SCRIPT_hipblaslt=script, SOLUTIONS_hipblaslt="slow")
        assert "slow" in {name for _, name, _, _ in set(runs(user)) - before}
