"""Which level a cell reaches. The SDK and the sandbox are real, and the GPUs are fakes."""

import os
from pathlib import Path

import pytest

from support.gpus import on_machine_with
from support.layouts import make_amd, make_tree
from support.prebuilt import outcomes

SHOW_NODES = 'describe = "echo $(ls /dev/dri) $(cat /dev/dri/*) {level}"'


def test_each_cell_gets_one_gpu_of_its_own_architecture(prebuilt, tmp_path):
    prebuilt.write(
        "test -e /dev/kfd -o {level} = host", "gfx90a gfx1100 gfx1030 gfx942", SHOW_NODES
    )
    gpus = ["gfx1100", "gfx90a broken", "gfx90a", "gfx942"]
    machine = on_machine_with(tmp_path / "machine", gpus, visible="0,1,2")
    cells = prebuilt.cells(prefix=machine, env={"HSA_OVERRIDE_GFX_VERSION": "10.3.0"})
    assert {arch: (cell["level"], cell["describe"]) for arch, cell in cells.items()} == {
        "gfx90a": ("hardware", "renderD130 gfx90a hardware"),
        "gfx1100": ("hardware", "renderD128 gfx1100 hardware"),
        "gfx1030": ("host", "host"),
        "gfx942": ("host", "host"),
    }
    assert "on GPU 1, the probe kernel failed: error: the kernel gave" in cells["gfx90a"]["reason"]
    assert cells["gfx1100"]["device"] == "GPU 0: Stand-in (gfx1100)"


def test_with_no_sandbox_all_gpus_work_at_once_and_none_is_shared(prebuilt, tmp_path):
    meeting = tmp_path / "meeting"
    meeting.mkdir()
    command = f"""cd '{meeting}' && test -z "$HSA_OVERRIDE_GFX_VERSION$HIP_VISIBLE_DEVICES" &&
        mkdir busy$ROCR_VISIBLE_DEVICES && touch came$ROCR_VISIBLE_DEVICES &&
        until test -e came0 -a -e came2; do sleep 0.05; done &&
        sleep 0.3 && rmdir busy$ROCR_VISIBLE_DEVICES"""
    prebuilt.write(command, "gfx90a gfx1100 gfx11-generic")
    machine = on_machine_with(tmp_path / "machine", ["gfx1100", "gfx1100", "gfx90a"], "2,0")
    flags = ["--on", "local", "--jobs=1", "--timeout=60", "--require=hardware"]
    flags += ["--arch", "gfx90a,gfx1100,gfx11-generic"]
    cells = prebuilt.cells(*flags, prefix=machine, env={"HSA_OVERRIDE_GFX_VERSION": "9.4.2"})
    assert {arch: (cell["on"], cell["device"][:5]) for arch, cell in cells.items()} == {
        "gfx90a": ("local", "GPU 2"),
        "gfx1100": ("local", "GPU 0"),
        "gfx11-generic": ("local", "GPU 0"),
    }


def test_an_emulator_gets_its_files_and_the_host_runs_once_for_the_rest(prebuilt, tmp_path):
    (tmp_path / "my emulator").mkdir()
    (tmp_path / "my emulator/gfx90a.json").write_text("configured")
    more = f'files = "../my emulator"\nenv.CONFIG = "{tmp_path}/my emulator/{{arch}}.json"'
    recipe = "gpu-command = 'grep configured \"$CONFIG\" && test ! -e /usr/mark && touch /usr/mark'"
    prebuilt.write("echo on the host; touch /usr/mark", "gfx90a gfx1100 gfx1030", recipe)
    cells = prebuilt.cells(*prebuilt.emulate("gfx90a", more=more))
    assert outcomes(cells) == {
        "gfx90a": ("passed", "emulated"),
        "gfx1100": ("passed", "host"),
        "gfx1030": ("passed", "host"),
    }
    (log,) = {*cells["gfx1100"]["logs"], *cells["gfx1030"]["logs"]}
    assert Path(log).read_text().splitlines().count("on the host") == 1


@pytest.mark.parametrize(
    ("gpu", "why"),
    [
        ("gfx1100", "the runtime says that the GPU is gfx1100"),
        ("{arch} HSA_OVERRIDE_GFX_VERSION=9.0.10", "HSA_OVERRIDE_GFX_VERSION is set"),
        ("{arch} true", "the probe kernel failed: it printed nothing"),
    ],
)
def test_a_wrapper_that_runs_no_kernel_on_that_gpu_is_no_emulator(prebuilt, gpu, why):
    prebuilt.write()
    flags = [*prebuilt.emulate("gfx90a", gpu), "--require", "emulated"]
    cell = prebuilt.cells(*flags, expect=1)["gfx90a"]
    assert (cell["status"], cell["level"]) == ("failed", "host")
    assert why in cell["reason"]


# Stand-ins for AMD's two launchers, with the habits of the real ones that a test can notice.
LAUNCHERS = {
    # It passes the config's name to the command through a file that the user's runs share.
    "rocjitsu": """#!/bin/sh
file=${ROCJITSU_RUNTIME_DIR:-$SHARED}/config_path
test "$1 $3" = "--config --" && echo "$2" > "$file" && shift 3 && sleep 0.2
STAND_IN_GPU=$(cat "$(cat "$file")") exec "$@"
""",
    # It drops the variables, and merges the output streams with a terminal's line ends.
    "mirage": """#!/bin/bash
set -o pipefail
test "$1 $2 $4 $6" = "run --config --workdir --" && test -d "$MIRAGE_RUNTIME" && cd "$5" &&
env -i PATH="$PATH" STAND_IN_GPU="$(cat "$3")" "${@:7}" 2>&1 | sed 's/$/\\r/'
""",
}
CONFIGS = {
    "gfx90a_mi210_kmd": "gfx90a",
    "gfx90a_mi210_kmd_2gpu": "gfx90a broken",
    "gfx90a_mi210": "gfx90a broken",
    "gfx1100_w7900": "gfx1100",
    "guest_gfx942_on_gfx1201": "gfx942",
}


def add_emulator(prefix, launcher):
    configs = (f"share/rocjitsu/configs/{name}.json = {gpu}" for name, gpu in CONFIGS.items())
    make_tree(prefix, f"bin/{launcher} = {LAUNCHERS[launcher]}", *configs)
    (prefix / "bin" / launcher).chmod(0o755)
    return prefix


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_the_sdks_own_emulator_is_used_with_no_configuration(prebuilt, tmp_path, launcher):
    rocm = add_emulator(make_amd(tmp_path / "my rocm", "10.0.0"), launcher)
    describe = "describe = 'echo $STAND_IN_GPU $HIPSHIP_LEVEL; echo noise >&2'"
    prebuilt.write("test {arch} != gfx1100", "gfx90a gfx942 gfx1100 gfx11-generic", describe)
    env = {"ROCM_PATH": str(rocm), "SHARED": str(tmp_path)}
    flags = ["--on=local", "--jobs=4", "--arch=gfx90a,gfx942,gfx1100,gfx11-generic"]
    cells = prebuilt.cells(*flags, env=env, expect=1)
    assert {arch: (cell["status"], cell["describe"]) for arch, cell in cells.items()} == {
        "gfx90a": ("passed", "gfx90a emulated"),
        "gfx942": ("passed", "host"),
        "gfx1100": ("failed", "gfx1100 emulated"),
        "gfx11-generic": ("passed", "gfx1100 emulated"),
    }
    assert cells["gfx90a"]["level"] == "emulated"
    assert cells["gfx90a"]["device"] == f"the SDK's {launcher}: Stand-in (gfx90a)"


def test_the_users_emulators_come_before_the_sdks_and_none_turns_it_off(prebuilt, tmp_path):
    env = {"ROCM_PATH": str(add_emulator(make_amd(tmp_path / "rocm", "10.0.0"), "rocjitsu"))}
    prebuilt.write(archs="gfx90a gfx1100")
    cells = prebuilt.cells("--on=local", *prebuilt.emulate("gfx90a"), env=env)
    assert [cell["device"].partition(":")[0] for cell in cells.values()] == [
        "the emulator",
        "the SDK's rocjitsu",
    ]
    cells = prebuilt.cells("--on=local", "--emulators=none", env=env)
    assert {cell["level"] for cell in cells.values()} == {"host"}


def test_a_run_that_skips_every_test_does_not_pass(prebuilt):
    prebuilt.write("pytest -qq {source}", "gfx90a gfx1100", 'requires = ["pytest"]')
    (prebuilt.directory / "source/test_it.py").write_text(
        "import pytest\ndef test(): pytest.skip()\n"
    )
    cells = prebuilt.cells(*prebuilt.emulate("gfx90a"), expect=1)
    assert outcomes(cells) == {"gfx90a": ("failed", "emulated"), "gfx1100": ("skipped", "host")}
    assert {cell["reason"] for cell in cells.values()} == {"every test was skipped"}
    assert cells["gfx90a"]["tests"] == {"ran": 0, "skipped": 1}


@pytest.mark.skipif(not os.environ.get("HIPSHIP_EMULATORS"), reason="HIPSHIP_EMULATORS is not set")
def test_the_projects_kernel_runs_on_a_real_emulator(hipship):
    flags = ["--rocm=7.2", "--arch=gfx1100", "--require=emulated"]
    flags += ["--emulators", Path(os.environ["HIPSHIP_EMULATORS"]).absolute()]
    result = hipship("test", *flags, "--command", "python3 {source}/check_on_gpu.py", "--json")
    assert result.cells["rocm7.2-gfx1100"]["level"] == "emulated"
