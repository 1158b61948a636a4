"""hipBLASLt's soname does not fix its interface, so the plugin asks for the version."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import gemm_core as gc

# The real library answers, and then the number is changed.
OTHER_RELEASE = """
#include <dlfcn.h>
#include <stdlib.h>
int hipblasLtGetVersion(void* handle, int* version) {
  int (*real)(void*, int*) = dlsym(dlopen(getenv("LIBRARY"), RTLD_LAZY), __func__);
  const int status = real(handle, version);
  *version += atoi(getenv("SHIFT"));
  return status + atoi(getenv("STATUS"));
}
"""


@pytest.fixture(scope="module")
def backends_with(tmp_path_factory):
    hipblaslt = gc.info()["backends"][0]
    if not hipblaslt["loaded"] or not shutil.which("cc"):
        pytest.skip(f"needs a C compiler and hipblaslt: {hipblaslt['reason']}")
    with open("/proc/self/maps") as maps:
        library = next(row.split(maxsplit=5)[5].strip() for row in maps if "/libhipblaslt" in row)
    preload = tmp_path_factory.mktemp("release") / "release.so"
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", preload]
    subprocess.run(compiler, input=OTHER_RELEASE, text=True, check=True)

    def report(shift=0, status=0):
        env = {**os.environ, "LIBRARY": library, "SHIFT": str(shift), "STATUS": str(status)}
        env["LD_PRELOAD"] = f"{os.environ.get('LD_PRELOAD', '')} {preload}"
        command = [sys.executable, "-m", "gemm_core", "info", "--json"]
        backends = json.loads(subprocess.check_output(command, env=env))["backends"]
        return {backend["name"]: backend for backend in backends}

    return report


def test_another_patch_release_is_used(backends_with):
    assert backends_with(shift=1)["hipblaslt"]["loaded"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"shift": -100}, "built for hipBLASLt"),
        ({"shift": 100}, "built for hipBLASLt"),
        ({"shift": 100000}, "built for hipBLASLt"),
        ({"status": 1}, "hipBLASLt does not tell its version: not initialized"),
    ],
)
def test_any_other_release_disables_only_that_back_end(backends_with, change, reason):
    backends = backends_with(**change)
    assert not backends["hipblaslt"]["loaded"]
    assert reason in backends["hipblaslt"]["reason"]
    assert backends["hip"]["loaded"]
