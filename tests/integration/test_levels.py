"""Which level a cell reaches. The SDK and the sandbox are real, and the GPUs are fakes."""

import os
from pathlib import Path

import pytest

from support.gpus import on_machine_with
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
