"""hipship doctor with the real loader and real child processes. The GPUs are made up."""

import subprocess

import pytest

from support import binaries as make
from support.command import Hipship
from support.gpus import on_machine_with
from support.in_process import by_code

RUNTIME = """
#include <stdlib.h>
__attribute__((constructor)) static void start(void) { if (getenv("RUNTIME_ABORTS")) abort(); }
int hipGetDeviceCount(int* count) { *count = 1; return 0; }
int hipNew(void) { return 0; }
"""
PROGRAM = "int hipNew(void); int main(void) { return hipNew(); }"


def compile_c(source, output, *flags):
    output.parent.mkdir(parents=True, exist_ok=True)
    command = ["gcc", "-fPIC", "-xc", "-", "-xnone", *flags, "-o", output]
    subprocess.run(command, input=source.encode(), check=True)


@pytest.fixture(scope="module")
def here(new_cache, tmp_path_factory):
    """Two releases of a stand-in runtime with one soname, and a program for the newer."""
    directory = tmp_path_factory.mktemp("doctor")
    for version in ("7.0", "7.2"):
        files = {"symbols": f"hip_{version} {{ global: *; }};", f"{version}/.info/version": version}
        make.write(directory, {name: text.encode() for name, text in files.items()})
        flags = ("-shared", f"-Wl,-soname,libamdhip64.so.7,--version-script={directory}/symbols")
        compile_c(RUNTIME, directory / version / "lib/libamdhip64.so.7", *flags)
    compile_c(PROGRAM, directory / "program", directory / "7.2/lib/libamdhip64.so.7")
    return Hipship(new_cache(), directory)


def using(here, *versions):
    return {"LD_LIBRARY_PATH": ":".join(str(here.cwd / version / "lib") for version in versions)}


def test_it_describes_the_machine(here, tmp_path):
    environment = using(here, "7.0", "7.2") | {"ROCM_PATH": str(here.cwd / "7.2")}
    prefix = on_machine_with(tmp_path, ["gfx942", "gfx1100"], visible="1")
    facts = here("doctor", "--json", env=environment, prefix=prefix).json
    assert [(gpu["arch"], gpu["usable"]) for gpu in facts["gpus"]] == [
        ("gfx942", False),
        ("gfx1100", True),
    ]
    assert facts["kfd"]["usable"]
    ours = [each for each in facts["installations"] if each["path"].startswith(str(here.cwd))]
    assert [(each["rocm"], each["taken"]) for each in ours] == [("7.2", False), ("7.0", True)]
    assert facts["loader"][0]["devices"] == 1
    assert all(need["ok"] for need in facts["build"] if need["name"] != "cache")
    assert "of ROCm 7.0" in by_code(facts["findings"])["warning library-path-mismatch"]


def test_a_runtime_that_aborts_does_not_end_doctor(here):
    text = here("doctor", env=using(here, "7.2") | {"RUNTIME_ABORTS": "1"}, expect=1).stdout
    assert "doesn't load: it ends the process (Aborted) [runtime-broken]" in text
    assert "the loader uses it" in text


@pytest.mark.parametrize(("versions", "status"), [(("7.2", "7.0"), 0), (("7.0", "7.2"), 1)])
def test_the_verdict_is_what_the_loader_does(here, versions, status):
    environment = using(here, *versions)
    real = subprocess.run([here.cwd / "program"], env=environment, capture_output=True)
    assert real.returncode == status
    flags = ("--arch", "gfx942", "--json")
    result = here("doctor", "program", *flags, env=environment, expect=status).json
    assert list(by_code(result["findings"])) == ["error library-too-old"] * status


def test_an_sdk_is_asked_for_its_kernel_files(here):
    wheel = make.wheel(here.cwd, make.plugins("7.2", "gfx942 gfx1100"))
    text = here("doctor", wheel, "--arch", "gfx942,gfx1100", "--sdk", "7.2").stdout
    assert "runs on gfx942 with the SDK 7.2, without hipblaslt\n" in text
    assert "runs on gfx1100 with the SDK 7.2\n" in text
    result = here("doctor", wheel, "--arch", "gfx942", "--rocm", "7.2", "--json").json
    assert result["verdict"] == "runs"
    assert (
        "with the SDK 7.2 it runs without hipblaslt" in by_code(result["findings"])["note forecast"]
    )
    root = next(
        sdk["path"] for sdk in here("sdk", "list", "--json").json["sdks"] if sdk["name"] == "6.4"
    )
    text = here("doctor", wheel, "--arch", "gfx942", "--rocm", root, expect=1).stdout
    assert "has libamdhip64.so.6" in text
