"""Which HIP runtime is used, and which plugins are refused, in fake installations."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from shared_objects import write_library

import gemm_core as gc

HIP = "libamdhip64.so.5"
HIP_7 = "libamdhip64.so.7"
OPENED = "does not export gemm_core_plugin"  # an empty plugin that passed every check ends here
REPORT = """
import ctypes, json, sys
import gemm_core
for library in sys.argv[1:]:
    gemm_core.info()
    ctypes.CDLL(library)
info = gemm_core.info()
print(json.dumps({
    "reasons": {backend["name"]: backend["reason"] for backend in info["backends"]},
    "runtime": next((found for found in info["runtimes"] if found["memory"] == "rocm"), None),
    "mapped": sorted({line.split(maxsplit=5)[-1].strip() for line in open("/proc/self/maps")}),
}))
"""


class Machine:
    def __init__(self, root):
        self.root = root
        self.directories = {
            "process": root / "torch/lib",
            "wheels": root / "site/_rocm_sdk_core/lib",
            "ROCM_PATH": root / "rocm/lib",
            "system": root / "system",
        }
        (root / "site").mkdir()
        (root / "site/gemm_core").symlink_to(Path(gc.__file__).parent)

    def library(self, origin, name, needs=(), soname=None):
        return write_library(self.directories[origin] / name, needs, soname)

    def plugin(self, backend, needs, sdk="rocm5.7"):
        return write_library(
            self.root / "plugins" / sdk / f"libgemm_core_{backend}_plugin.so", needs
        )

    def start(self, preload="", load_later=(), prefix=()):
        environment = {
            "PYTHONPATH": self.root / "site",
            "ROCM_PATH": self.root / "rocm",
            "LD_LIBRARY_PATH": self.directories["system"],
            "GEMM_CORE_PLUGIN_PATH": self.root / "plugins",
        }
        prelude = f"import ctypes; ctypes.CDLL({str(preload)!r})" if preload else ""
        command = [*prefix, sys.executable, "-SBc", prelude + REPORT, *load_later]
        output = subprocess.check_output(command, env=environment, cwd=self.root)
        report = json.loads(output)
        self.reasons, self.runtime = report["reasons"], report["runtime"]
        self.mapped = {Path(name) for name in report["mapped"]}
        self.mapped_runtimes = {path for path in self.mapped if "libamdhip64" in path.name}


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path.resolve())


ORDER = ["process", "wheels", "ROCM_PATH", "system"]


@pytest.mark.parametrize("first", ORDER)
def test_the_first_runtime_in_the_order_is_the_only_one_loaded(machine, first):
    if first == "system" and Path("/opt/rocm").exists():
        pytest.skip("/opt/rocm comes before the system")
    runtimes = [machine.library(origin, HIP) for origin in ORDER[ORDER.index(first) :]]
    machine.plugin("hip", [HIP])
    machine.start(preload=runtimes[0] if first == "process" else "")
    assert machine.runtime["origin"] == first
    assert machine.mapped_runtimes == {runtimes[0]}
    assert OPENED in machine.reasons["hip"]


def test_without_a_runtime_the_reason_lists_the_search(machine):
    machine.plugin("hip", [HIP])
    machine.start()
    if machine.runtime:
        pytest.skip("ROCm is installed")
    assert machine.reasons["hip"] == (
        "no libamdhip64 found (searched: process, wheels, ROCM_PATH, /opt/rocm, system)"
    )
    assert machine.reasons["rocblas"] == "not built"


def test_another_runtime_in_the_process_is_never_joined_by_a_second(machine):
    loaded = machine.library("process", "libamdhip64.so", soname="libamdhip64.so.6")
    machine.library("ROCM_PATH", HIP)
    plugin = machine.plugin("hip", [HIP])
    machine.start(preload=loaded)
    assert f"needs {HIP}, but the ROCm in use has libamdhip64.so.6" in machine.reasons["hip"]
    assert machine.mapped_runtimes == {loaded}
    assert plugin not in machine.mapped


def test_a_runtime_that_arrives_after_a_failure_is_used(machine):
    machine.library("ROCM_PATH", "libamdhip64.so.7")
    later = machine.library("process", HIP)
    machine.plugin("hip", [HIP])
    machine.start(load_later=[later])
    assert machine.mapped_runtimes == {later}
    assert OPENED in machine.reasons["hip"]


def test_pytorchs_unversioned_files_are_matched_by_soname(machine):
    loaded = machine.library("process", "libamdhip64.so", soname=HIP)
    rocblas = machine.library("process", "librocblas.so", [HIP], soname="librocblas.so.3")
    machine.plugin("rocblas", ["librocblas.so.3", HIP])
    machine.start(preload=loaded)
    assert rocblas in machine.mapped
    assert OPENED in machine.reasons["rocblas"]


def test_the_wheels_are_one_installation_in_several_directories(machine):
    loaded = machine.library("wheels", HIP)
    rocblas = machine.root / "site/_rocm_sdk_libraries_gfx110X_all/lib/librocblas.so.3"
    write_library(rocblas, [HIP])
    machine.plugin("rocblas", ["librocblas.so.3", HIP])
    machine.start(preload=loaded)
    assert rocblas in machine.mapped


@pytest.mark.parametrize(
    ("name", "needs", "reason"),
    [
        ("librocblas.so.3", [HIP], "librocblas.so.0, but the ROCm in use has librocblas.so.3"),
        ("libunrelated.so.1", [], "needs librocblas.so.0, which is not installed with"),
        ("librocblas.so.0", ["libamdhip64.so.6"], "librocblas.so.0 needs libamdhip64.so.6, but"),
        ("librocblas.so.0", ["libabsent.so.1"], "cannot open libabsent.so.1"),
    ],
)
def test_a_wrong_library_disables_one_back_end(machine, name, needs, reason):
    runtime = machine.library("ROCM_PATH", HIP)
    machine.library("ROCM_PATH", name, needs)
    machine.library("system", "libamdhip64.so.6")
    other_installation = machine.library("system", "librocblas.so.0")
    machine.plugin("hip", [HIP])
    machine.plugin("rocblas", ["librocblas.so.0", HIP])
    machine.start()
    assert reason in machine.reasons["rocblas"]
    assert OPENED in machine.reasons["hip"]
    assert machine.mapped_runtimes == {runtime}
    assert other_installation not in machine.mapped


def test_the_plugin_for_the_runtime_is_picked_among_several(machine):
    machine.library("ROCM_PATH", "libamdhip64.so.6")
    sdks = {"rocm5.7": HIP, "rocm6.4": "libamdhip64.so.6", "rocm7.2": "libamdhip64.so.7"}
    plugins = [machine.plugin("hip", [soname], sdk) for sdk, soname in sdks.items()]
    machine.start()
    assert machine.mapped.intersection(plugins) == {plugins[1]}


@pytest.mark.parametrize(
    ("version", "taken"), [("6.0.1", "6.1"), ("6.2.4", "6.2"), ("6.3.0", "6.2"), ("6", "6.10")]
)
def test_among_plugins_for_one_soname_the_nearest_release_is_tried_first(machine, version, taken):
    soname = "libamdhip64.so.6"
    runtime = machine.library("ROCM_PATH", f"libamdhip64.so.{version}", soname=soname)
    if runtime.name != soname:
        runtime.with_name(soname).symlink_to(runtime.name)
    for sdk in ("6.1", "6.2", "6.4", "6.10", "7.2"):
        machine.plugin("hip", [f"libamdhip64.so.{sdk[0]}"], f"rocm{sdk}")
    machine.start()
    assert machine.reasons["hip"].startswith(f"rocm{taken}: ")


def install_rocm(prefix, release, hip):
    """Lay out a runtime as AMD does, with a release that may differ from HIP's version."""
    runtime = write_library(prefix / f"lib/libamdhip64.so.{hip}", soname=HIP_7)
    if runtime.name != HIP_7:
        runtime.with_name(HIP_7).symlink_to(runtime.name)
    (prefix / ".info").mkdir()
    (prefix / ".info/version").write_text(release)
    return runtime


@pytest.mark.parametrize(
    ("stated", "hip", "release", "order"),
    [
        ("10.0.0\n", "7.15.26333-0000000", "10.0", "10.0 7.14 7.2 10.1 10.10"),
        ("10.1.0-3", "7.16.26385", "10.1", "10.1 10.0 7.14 7.2 10.10"),
        ("10.9.1", "7.24.1", "10.9", "10.1 10.0 7.14 7.2 10.10"),
        ("7.2.4-93", "7.2.70204", "7.2", "7.2 7.14 10.0 10.1 10.10"),
        ("", "7.14.60850", "7.14", "7.14 7.2 10.0 10.1 10.10"),
        ("unknown", "7", "7", "7.14 7.2 10.0 10.1 10.10"),
    ],
)
def test_plugins_are_ordered_by_rocms_release_and_not_hips(machine, stated, hip, release, order):
    install_rocm(machine.root / "rocm", stated, hip)
    for sdk in order.split():
        machine.plugin("hip", [HIP_7], f"rocm{sdk}")
    machine.start()
    assert machine.runtime["release"] == release
    assert re.findall(r"rocm([\d.]+): ", machine.reasons["hip"]) == order.split()


@pytest.mark.parametrize(
    "place", ["process", "wheels", "core", "linked lib", "linked file", "view"]
)
def test_the_release_is_read_wherever_the_runtime_is(machine, place):
    prefixes = {"wheels": "site/_rocm_sdk_core", "core": "rocm/core-10.0"}
    prefix = machine.root / prefixes.get(place, "unpacked")
    runtime = install_rocm(prefix, "10.0.0", "7" if place == "wheels" else "7.15.26333")
    rocm = machine.root / "rocm"
    rocm.mkdir(exist_ok=True)
    if place == "linked lib":
        (rocm / "lib").symlink_to(prefix / "lib")
    if place in ("linked file", "view"):
        (rocm / "lib").mkdir()
        (rocm / "lib" / HIP_7).symlink_to(runtime)
    if place == "view":
        (prefix / ".info").rename(rocm / ".info")
    machine.start(preload=runtime if place == "process" else "")
    assert machine.runtime["release"] == "10.0"


@pytest.mark.parametrize(
    ("built", "linked", "taken"),
    [
        (["7.2"], None, "10.0"),
        (["7.2"], "7.12", "7.12"),
        (["7.14"], "10.0", "7.14"),
        (["7.14", "10.0"], None, "10.0"),
        (["7.14", "10.0"], "7.14", "7.14"),
    ],
)
def test_of_releases_side_by_side_one_with_plugins_is_used(machine, built, linked, taken):
    rocm = machine.root / "rocm"
    runtimes = {
        release: install_rocm(rocm / f"core-{release}", f"{release}.0", "7")
        for release in ("7.12", "7.14", "10.0")
    }
    if linked:
        (rocm / "core").symlink_to(f"core-{linked}")
    for release in built:
        machine.plugin("hip", [HIP_7], f"rocm{release}")
    machine.start()
    assert machine.mapped_runtimes == {runtimes[taken]}


@pytest.mark.parametrize(("built", "taken"), [("7.0", "7.0.2"), ("7.1", "7.2.4"), ("7.2", "7.2.4")])
def test_a_release_beside_opt_rocm_is_used_only_if_it_has_plugins(machine, built, taken):
    if not shutil.which("bwrap") or Path(sys.executable).resolve().is_relative_to("/opt"):
        pytest.skip("/opt cannot be replaced")
    opt = machine.root / "opt"
    for release in ("7.0.2", "7.2.4"):
        install_rocm(opt / f"rocm-{release}", release, "7")
    (opt / "rocm").symlink_to("rocm-7.2.4")
    write_library(opt / "rocm-5.7.1/lib/libamdhip64.so.5.7", soname=HIP)
    (opt / "rocm-5.7.1/lib" / HIP).symlink_to("libamdhip64.so.5.7")
    machine.plugin("hip", [HIP], "rocm5.7")
    machine.plugin("hip", [HIP_7], f"rocm{built}")
    machine.start(prefix=[shutil.which("bwrap"), "--dev-bind", "/", "/", "--bind", opt, "/opt"])
    assert machine.mapped_runtimes == {Path(f"/opt/rocm-{taken}/lib/{HIP_7}")}


def test_the_plugin_of_each_group_of_architectures_is_opened(machine):
    machine.library("ROCM_PATH", HIP)
    machine.plugin("rocblas", [HIP])
    machine.start()
    assert machine.reasons["hip"] == "not installed: it is in a package of its own"
    plugins = {machine.plugin("hip", [HIP], f"rocm5.7/{group}") for group in ("cdna", "rdna")}
    machine.start()
    assert plugins <= machine.mapped


def test_of_two_runtimes_in_one_directory_the_plugins_own_is_used(machine):
    runtime = machine.library("ROCM_PATH", HIP)
    machine.library("ROCM_PATH", "libamdhip64.so.7")
    machine.plugin("hip", [HIP])
    machine.start()
    assert machine.mapped_runtimes == {runtime}


@pytest.mark.parametrize("length", [0, 100, -8])
def test_a_plugin_that_was_cut_short_is_not_opened(machine, length):
    plugin = machine.plugin("hip", [HIP])
    plugin.write_bytes(plugin.read_bytes()[:length])
    machine.start()
    assert "is not a whole x86-64 shared library" in machine.reasons["hip"]
