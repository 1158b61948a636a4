"""Which GPUs a process can use, by the kernel's files and the environment."""

import pytest

from hipship.rocm.detect import amd_gpus
from support.gpus import make_system

GPUS = ["gfx90a", "gfx942", "gfx1030", "gfx1100"]


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, GPUS),
        ({"HSA_OVERRIDE_GFX_VERSION": "11.0.0"}, GPUS),
        ({"ROCR_VISIBLE_DEVICES": "3, 1"}, ["gfx1100", "gfx942"]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-ABC2,0"}, ["gfx1030", "gfx90a"]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-abc"}, []),
        ({"ROCR_VISIBLE_DEVICES": ""}, []),
        ({"HIP_VISIBLE_DEVICES": "1,-1,2"}, ["gfx942"]),
        ({"CUDA_VISIBLE_DEVICES": "2"}, ["gfx1030"]),
        ({"HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "2"}, ["gfx90a"]),
        ({"ROCR_VISIBLE_DEVICES": "2,3", "HIP_VISIBLE_DEVICES": "1"}, ["gfx1100"]),
        ({"ROCR_VISIBLE_DEVICES": "2", "CUDA_VISIBLE_DEVICES": "2"}, []),
        ({"ROCR_VISIBLE_DEVICES": "1,0", "HIP_VISIBLE_DEVICES": "1,0"}, ["gfx90a", "gfx942"]),
        ({"GPU_DEVICE_ORDINAL": "1"}, GPUS),
        ({"GPU_DEVICE_ORDINAL": ""}, GPUS),
        ({"ROCR_VISIBLE_DEVICES": "1,gpu-abc1,2"}, ["gfx942"]),
        ({"ROCR_VISIBLE_DEVICES": "01,+2,0x3,4,0"}, GPUS[1:]),
        ({"HIP_VISIBLE_DEVICES": "1,1,2"}, ["gfx942", "gfx1030"]),
        ({"HIP_VISIBLE_DEVICES": "3, 1"}, ["gfx1100"]),
        ({"HIP_VISIBLE_DEVICES": "01"}, []),
        ({"HIP_VISIBLE_DEVICES": "GPU-abc2,GPU-abc,GPU-ABC1"}, ["gfx1030", "gfx90a"]),
        ({"HIP_VISIBLE_DEVICES": "", "CUDA_VISIBLE_DEVICES": "0"}, []),
        ({"CUDA_VISIBLE_DEVICES": ""}, []),
    ],
)
def test_only_the_gpus_that_the_variables_allow_are_usable(tmp_path, environment, expected):
    assert [gpu.arch for gpu in amd_gpus(environment, make_system(tmp_path, GPUS))] == expected


def test_a_gpu_whose_render_node_does_not_open_is_not_counted(tmp_path):
    (gpu,) = amd_gpus({"ROCR_VISIBLE_DEVICES": "1"}, make_system(tmp_path, GPUS, closed=[0, 2]))
    assert (gpu.arch, gpu.number, gpu.devices[1].name) == ("gfx1100", 1, "renderD131")


def test_a_gpu_without_a_uuid_matches_no_uuid(tmp_path):
    (properties,) = make_system(tmp_path, ["gfx90a"]).glob("sys/**/1/properties")
    properties.write_text(properties.read_text().partition("unique_id")[0])
    for variable in ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
        assert amd_gpus({variable: "GPU-0000"}, tmp_path) == []


def test_the_tenth_node_comes_after_the_ninth(tmp_path):
    gpus = amd_gpus({}, make_system(tmp_path, ["gfx90a"] * 9 + ["gfx942"]))
    assert (gpus[9].arch, gpus[9].number) == ("gfx942", 9)


def test_a_machine_with_no_driver_has_no_gpus(tmp_path):
    assert amd_gpus({}, tmp_path) == []
