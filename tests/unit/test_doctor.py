"""`hipship doctor` on made-up machines. The integration test has the real loader."""

import os
from pathlib import Path
from unittest import mock

import pytest

from hipship.cli import doctor
from hipship.doctor import machine as machines
from hipship.doctor.loader import LoadResult
from hipship.doctor.machine import MachineInfo
from hipship.doctor.machine_checks import check_machine
from support import binaries as make
from support.binaries import library
from support.cacheless import refusal
from support.gpus import make_system
from support.in_process import InProcess

HIP7 = ["libamdhip64.so.7"]
LOAD, COMPILE = "hipModuleLoadData", "hiprtcCompileProgram"
SITE = "env/lib/python3.12/site-packages"
ON_7 = {"LD_LIBRARY_PATH": "/opt/rocm-7.2.0/lib"}


def rocm(version, rocblas, hipblaslt):
    prefix, major = f"opt/rocm-{version}", int(version[0])
    sonames = ["libamdhip64.so.%d", "librocblas.so.%d", "libhipblaslt.so.%d"]
    names = [name % n for name, n in zip(sonames, (major, major - 2, major // 7), strict=True)]
    return {
        f"{prefix}/.info/version": version.encode(),
        **{f"{prefix}/lib/{name}": library(soname=name) for name in names},
        **{
            f"{prefix}/lib/{directory}/library/Kernels.so-000-{arch}.hsaco": b""
            for directory, archs in (("rocblas", rocblas), ("hipblaslt", hipblaslt))
            for arch in archs.split()
        },
    }


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    files = {
        **rocm("7.2.0", "gfx942 gfx1100", "gfx1100"),
        **rocm("6.4.1", "gfx1100", "gfx1100"),
        f"{SITE}/torch/lib/libamdhip64.so": library(),
        f"{SITE}/other.libs/libamdhip64-1a2b3c4d.so.6": library(),
    }
    return make.write(make_system(tmp_path_factory.mktemp("root"), ["gfx942", "gfx1100"]), files)


@pytest.fixture(autouse=True)
def _libraries_load(monkeypatch):
    monkeypatch.setattr(machines, "try_loading", lambda *_: LoadResult(devices=2))


def warnings_of(root, environ):
    found = check_machine(MachineInfo(environ, root))
    return {each.code: each.message for each in found if each.code != "gpu-without-kernels"}


def ask(file, arch="", rocm=None, *, environ=None, root=Path("/nowhere")):
    """Return the JSON of `hipship doctor FILE` on a machine whose files are under `root`."""
    flags = [f"--{name}={value}" for name, value in {"arch": arch, "rocm": rocm}.items() if value]
    hipship = InProcess(file.parent / "cache", file.parent)
    with mock.patch.object(doctor, "MachineInfo", return_value=MachineInfo(environ or {}, root)):
        outcome = hipship("doctor", file, *flags, "--json", expect=None)
    verdicts = {verdict["verdict"] for verdict in outcome.json["verdicts"]}
    assert outcome.status == int(not verdicts.isdisjoint(["fails", "unknown"]))
    return outcome.json


def answers(*arguments, **options):
    verdicts = ask(*arguments, **options)["verdicts"]
    return [" ".join([verdict["verdict"], *verdict["without"]]) for verdict in verdicts]


@pytest.mark.parametrize(
    ("environ", "code", "words"),
    [
        ({}, "runtime-off-path", "rocm-7.2.0"),
        (
            {**ON_7, "ROCM_PATH": "/opt/rocm-6.4.1"},
            "library-path-mismatch",
            "ROCM_PATH has ROCm 6.4",
        ),
        ({**ON_7, "ROCM_PATH": "/opt/none"}, "rocm-path-invalid", "/opt/none"),
        (
            {**ON_7, "ROCM_PATH": "/opt/rocm-7.2.0", "HIP_PATH": "/opt/rocm-6.4.1"},
            *("rocm-path-mismatch", "HIP_PATH names ROCm 6.4.1"),
        ),
        (
            {**ON_7, "ROCBLAS_TENSILE_LIBPATH": "/opt/rocm-6.4.1/lib/rocblas/library"},
            *("tensile-path-mismatch", "belongs to ROCm 6.4.1"),
        ),
        (
            {**ON_7, "HIPBLASLT_TENSILE_LIBPATH": "/gone"},
            "tensile-path-mismatch",
            "is not a directory",
        ),
        ({**ON_7, "HSA_OVERRIDE_GFX_VERSION": "11.0.0"}, "gfx-override", "gfx942 run gfx1100's"),
        ({**ON_7, "HSA_OVERRIDE_GFX_VERSION": "gfx1100"}, "gfx-override", "not of the form"),
        ({**ON_7, "HIP_VISIBLE_DEVICES": "5"}, "gpu-hidden", "HIP_VISIBLE_DEVICES='5'"),
        ({"VIRTUAL_ENV": "/env"}, "two-runtimes", "torch/lib/libamdhip64.so"),
    ],
)
def test_a_misleading_environment_gives_one_warning(root, environ, code, words):
    found = warnings_of(root, environ)
    assert list(found) == [code]
    assert words in found[code]


def test_consistent_variables_give_no_finding(root):
    own = "/opt/rocm-7.2.0/lib/rocblas/library/"
    environ = {**ON_7, "ROCM_PATH": "/opt/rocm-7.2.0", "ROCBLAS_TENSILE_LIBPATH": own}
    assert warnings_of(root, environ) == {}


def test_only_the_runtime_that_the_loader_finds_is_checked_for_kernel_files(root):
    machine = MachineInfo({"LD_LIBRARY_PATH": "/opt/rocm-6.4.1/lib"}, root)
    assert [each.installation.version() for each in machine.installations] == ["7.2", "6.4"]
    assert machine.runtimes == {"libamdhip64.so.6": root / "opt/rocm-6.4.1/lib/libamdhip64.so.6"}
    lacking = [
        each.message for each in check_machine(machine) if each.code == "gpu-without-kernels"
    ]
    assert len(lacking) == 2
    assert all("for gfx942" in message for message in lacking)


def test_a_gpu_that_does_not_open_is_an_error(tmp_path):
    machine = MachineInfo({}, make_system(tmp_path, ["gfx942"], closed=[0]))
    assert [(each.code, each.severity) for each in check_machine(machine)] == [
        ("gpu-denied", "error"),
        ("no-rocm", "note"),
    ]


@pytest.mark.parametrize(
    ("arch", "version", "answer"),
    [
        ("gfx942", "7.2", "runs"),
        ("gfx942", "10.0", "runs"),
        ("gfx1030", "7.2.4", "runs-without hipblaslt"),
        ("gfx1100", "7.2", "fails"),
        ("gfx942", "6.4", "fails"),
        ("gfx942", None, "runs"),
        ("", "6.4", "fails"),
    ],
)
def test_plugins_are_optional_but_the_gpu_and_the_runtime_are_not(tmp_path, arch, version, answer):
    wheel = make.wheel(tmp_path, make.plugins("7.2", "gfx942 gfx1030"))
    assert answers(wheel, arch, version) == [answer]


def test_a_wheel_for_several_rocms_is_checked_by_the_build_that_would_load(tmp_path):
    files = make.plugins("6.4", "gfx942") | make.plugins("7.0", "gfx942")
    wheel = make.wheel(tmp_path, files | make.plugins("7.2", "gfx942 gfx950"))
    chosen = {v: ask(wheel, "gfx950", v)["verdicts"][0] for v in ("6.4", "7.1", "7.2", "10.0")}
    assert [(each["build"], each["verdict"]) for each in chosen.values()] == [
        ("6.4", "fails"),
        ("7.0", "fails"),
        ("7.2", "runs"),
        ("7.2", "runs"),
    ]


def test_wheels_of_groups_are_checked_together(tmp_path):
    main, *_ = make.split_wheels(tmp_path, {"cdna": "gfx942", "rdna": "gfx1100"})
    assert answers(tmp_path, "gfx942 gfx1100 gfx90a", "7.2") == ["runs", "runs", "fails"]
    assert "which has gfx942 gfx1100" in ask(tmp_path, "gfx90a", "7.2")["verdicts"][0]["reason"]
    assert answers(main, "gfx942", "7.2") == ["unknown"]


@pytest.mark.parametrize(
    ("files", "arch", "version", "answer"),
    [
        ({"k.so": library("gfx11-generic")}, "gfx1102", "6.4", "runs"),
        ({"k.so": library("gfx11-generic")}, "gfx1102", "6.1", "fails"),
        ({"k.so": library("amdgcnspirv")}, "gfx1201", "5.7", "fails"),
        ({"k.so": library("gfx942 gfx90a", "gfx942")}, "gfx90a", "7.2", "fails"),
        ({"k.so": library("gfx90a:xnack-")}, "gfx90a:xnack+", "7.2", "fails"),
        ({"k.so": library()}, "gfx942", "7.2", "fails"),
        ({"k.hsaco": b"new"}, "gfx942", "7.2", "unknown"),
        ({"k.hsaco": make.code_object("gfx942")}, "gfx942", "7.2", "runs"),
        (
            {"x_a.so": library("gfx942"), "x_b.so": library("gfx90a")},
            "gfx942",
            "7.2",
            "runs-without b",
        ),
        (
            {
                "_c.so": library(needs=["libk.so"], exports=["PyInit__c"]),
                "libk.so": library("gfx942", needs=["libhipblas.so.2"]),
                "libextra.so": library("gfx942"),
            },
            *("gfx942", "7.2", "fails"),
        ),
        (
            {"k.so": library("gfx942", needs=["librocblas.so.4"]), "librocblas.so.4": library()},
            *("gfx942", "7.2", "fails"),
        ),
        ({"k.so": library("gfx1031", needs=["librocblas.so.5"])}, "gfx1031", "7.2", "fails"),
        ({"k.so": library("gfx1031", needs=["libhipblas.so.3"])}, "gfx1031", "7.2", "fails"),
        ({"k.so": library("gfx1031", needs=["libhipblas.so.3"])}, "gfx1031", "7.14", "runs"),
        (make.plugins("7.2", "gfx1031"), "gfx1031", "7.2", "runs-without hipblaslt rocblas"),
        ({"k.so": library("gfx90a:xnack+")}, "gfx90a", "7.2", "fails"),
        ({"k.so": library("gfx90a:xnack+")}, "gfx90a:xnack+", "7.2", "runs"),
        (make.plugins("7.2", "gfx90a:xnack+"), "gfx90a", "7.2", "fails"),
        ({"k.hsaco": make.code_object("gfx942", version=6)}, "gfx942", "6.2", "fails"),
        ({"k.hsaco": make.code_object("gfx942", version=6)}, "gfx942", "6.3", "runs"),
        ({"k.so": library("gfx942", machine=183)}, "gfx942", "7.2", "fails"),
        ({"k.so": library(needs=HIP7, imports=[LOAD])}, "gfx942", "7.2", "unknown"),
        ({"k.so": library(needs=HIP7, imports=[LOAD, COMPILE])}, "gfx942", "7.2", "runs"),
        (
            {"a.so": library("gfx942", needs=["b.so"]), "b.so": library(needs=["a.so"])},
            *("gfx942", "7.2", "runs"),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_verdict_follows_the_gpu_code_and_the_libraries(tmp_path, files, arch, version, answer):
    assert answers(make.wheel(tmp_path, files), arch, version) == [answer]


def test_a_real_installation_is_asked_for_its_kernel_files(tmp_path, root):
    wheel = make.wheel(tmp_path, make.plugins("7.2", "gfx942 gfx1100"))
    expected = ["runs-without hipblaslt", "runs"]
    assert answers(wheel, "gfx942 gfx1100", root / "opt/rocm-7.2.0") == expected
    assert answers(wheel, environ=ON_7, root=root) == expected
    misled = {**ON_7, "ROCBLAS_TENSILE_LIBPATH": "/opt/rocm-6.4.1/lib/rocblas/library"}
    assert answers(wheel, environ=misled, root=root)[0] == "runs-without hipblaslt rocblas"
    assert answers(wheel, environ={**ON_7, "HIP_VISIBLE_DEVICES": ""}, root=root) == ["fails"]


def test_rocm_off_the_loaders_path_fails_a_program_but_only_warns_for_a_library(tmp_path, root):
    files = {
        "program": library("gfx942", needs=HIP7, interpreter=True),
        "linked": library("gfx942", needs=HIP7, interpreter=True, run_path="/opt/rocm-7.2.0/lib"),
        "libk.so": library("gfx942", needs=HIP7),
    }
    make.write(tmp_path, files)
    found = [answers(tmp_path / name, "gfx942", root=root) for name in files]
    assert found == [["fails"], ["runs"], ["runs"]]
    findings = ask(tmp_path / "libk.so", "gfx942", root=root)["findings"]
    assert [finding["code"] for finding in findings] == ["library-off-path"]


@pytest.mark.parametrize("needs", [HIP7, []])
def test_a_loose_program_is_checked_with_the_libraries_beside_it(tmp_path, root, needs):
    files = {
        "bin/program": library(needs=["libk.so", *needs], run_path="$ORIGIN/../lib"),
        "lib/libk.so": library("gfx942", needs=HIP7),
    }
    program = make.write(tmp_path, files) / "bin/program"
    for target in ("7.2", root / "opt/rocm-7.2.0", None):
        assert answers(program, "gfx942 gfx1100", target) == ["runs", "fails"]
    assert answers(program, environ=ON_7, root=root) == ["runs", "fails"]


def test_a_vendors_library_is_checked_by_its_own_kernel_files(tmp_path):
    files = {
        "libhipblaslt.so.1": library("gfx942 gfx1100", needs=HIP7),
        "hipblaslt/library/Kernels.so-000-gfx1100.hsaco": make.code_object("gfx1100"),
    }
    for file in (make.write(tmp_path, files) / "libhipblaslt.so.1", make.wheel(tmp_path, files)):
        assert answers(file, "gfx942 gfx1100", "7.2") == ["fails", "runs"]


def test_an_installation_must_be_intact_and_support_the_gpu(tmp_path):
    prefix = make.write(tmp_path, rocm("6.2.0", "", "")) / "opt/rocm-6.2.0"
    wheel = make.wheel(tmp_path, {"k.so": library("gfx942 gfx950", needs=["libamdhip64.so.6"])})
    assert answers(wheel, "gfx942 gfx950", prefix) == ["runs", "fails"]
    cut = make.write(tmp_path / "cut", rocm("6.2.0", "", "")) / "opt/rocm-6.2.0"
    os.truncate(cut / "lib/libamdhip64.so.6", 200)
    assert "cut short" in ask(wheel, "gfx942", cut)["verdicts"][0]["reason"]


def test_the_verdict_here_depends_on_hsa_xnack_and_the_runtimes_gpu_count(
    tmp_path, root, monkeypatch
):
    wheel = make.wheel(tmp_path, {"k.so": library("gfx942:xnack- gfx1100", needs=HIP7)})
    assert answers(wheel, environ=ON_7, root=root) == ["runs", "runs"]
    assert answers(wheel, environ={**ON_7, "HSA_XNACK": "1"}, root=root) == ["fails", "runs"]
    monkeypatch.setattr(machines, "try_loading", lambda *_: LoadResult(devices=0))
    assert answers(wheel, environ=ON_7, root=root) == ["fails", "fails"]


@pytest.mark.parametrize("text", ["", "seven", "7", "7.x"])
def test_rocm_is_a_version_or_a_directory(text):
    assert "neither a version" in refusal("doctor", "k.so", "--rocm", text)
