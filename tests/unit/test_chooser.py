"""A split wheel imports the build for the GPU that HIP will use. The GPUs are made up."""

import re
import subprocess
import sys
import zipfile
from contextlib import ExitStack

import pytest

from hipship.formats.wheel.groups import split
from hipship.formats.wheel.wheel_file import open_wheel
from support.binaries import library
from support.gpus import on_machine_with
from support.wheels import make_wheel


@pytest.mark.parametrize(
    ("variables", "group"),
    [
        ([], "cdna"),
        (["GPU_DEVICE_ORDINAL=1"], "cdna"),
        (["HIP_VISIBLE_DEVICES=1"], "rdna"),
        (["ROCR_VISIBLE_DEVICES=1,0"], "rdna"),
        (["ROCR_VISIBLE_DEVICES=1,0", "CUDA_VISIBLE_DEVICES=1"], "cdna"),
    ],
)
def test_the_build_is_that_of_the_first_visible_gpu(tmp_path, variables, group):
    with ExitStack() as stack:
        builds = {}
        for name, arch in (("cdna", "gfx90a"), ("rdna", "gfx1100")):
            files = {"demo/_c.abi3.so": library(arch, exports=["PyInit__c"])}
            wheel = make_wheel(tmp_path / name, files=files)
            builds[name] = open_wheel(stack.enter_context(zipfile.ZipFile(wheel)))
            (tmp_path / name / "_c.abi3.so").touch()
        main, *_ = split(builds, "6.4", lambda binary, _: binary)
        (tmp_path / "_c.py").write_bytes(main.members["demo/_c.py"].read())
    machine = on_machine_with(tmp_path / "machine", ["gfx90a", "gfx1100"])
    # With -S it has no hipship. The modules are empty, so the error names the one that it took.
    command = [*machine, "env", *variables, sys.executable, "-S", "-c", "import _c"]
    error = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    assert re.findall(r"ImportError: .*/(\w+)/_c.abi3.so", error) == [group], error
