"""What each ROCm release loads and ships, as audit, doctor, diff and index tell it."""

import re

import pytest

from support import binaries as make
from support.binaries import code_object, library
from support.bundles import compressed_bundle, plain_bundle
from support.cacheless import run
from support.in_process import InProcess, by_code
from support.layouts import make_tree
from support.wheels import make_wheel

HIP6, HIP7 = ["libamdhip64.so.6"], ["libamdhip64.so.7"]


def kernels(compression=None, version=5, **options):
    """Return a library for gfx942, with this version of compressed bundle and of code object."""
    bundle = plain_bundle({"gfx942": code_object("gfx942", version=version)})
    if compression:
        bundle = compressed_bundle(bundle, compression, 1)
    return library(sections={".hip_fatbin": bundle}, **options)


def range_of(directory, contents):
    file = make.write(directory, {"k.so": contents}) / "k.so"
    return re.findall(r"(?m)^  ROCm +(.*)", run("audit", file, expect=None).stdout)


def verdict(directory, contents, rocm, arch="gfx942"):
    file = make.write(directory, {"k.so": contents}) / "k.so"
    hipship = InProcess(directory / "cache", directory)
    outcome = hipship("doctor", file, f"--arch={arch}", f"--rocm={rocm}", "--json", expect=None)
    (found,) = outcome.json["verdicts"]
    return found["verdict"], found["reason"]


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (kernels(needs=HIP6), "6.0 to 6.4"),
        (kernels(2, needs=HIP6), "6.2 to 6.4"),
        (kernels(2, 6, needs=HIP6), "6.3 to 6.4"),
        (kernels(2, 6, needs=HIP7), "7.0 or later"),
        (kernels(3, 6, needs=HIP7), "7.1 or later"),
        (kernels(1, needs=HIP6), "none"),
        (kernels(version=7, needs=HIP7), "10.2 or later"),
        (kernels(), "5.2 or later"),
        (library("gfx11-generic", needs=HIP6), "6.4"),
        (library("gfx11-generic gfx942", needs=HIP6), "6.0 to 6.4"),
        (library(needs=[*HIP7, "librocm_sysdeps_numa.so.1"]), "7.9 or later"),
        (library(needs=HIP7, needed_versions=[(HIP7[0], "hip_7.16")]), "10.1 or later"),
        (library(needs=[*HIP7, "libamd_smi.so.26"]), "7.0 to 10.0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_range_has_only_releases_that_load_the_binary(tmp_path, contents, words):
    assert range_of(tmp_path, contents) == [words]


@pytest.mark.parametrize(
    ("compression", "needs", "rocm", "expected"),
    [
        (1, HIP6, "6.1", "fails"),
        (1, HIP6, "6.2", "fails"),
        (1, HIP6, "6.4", "unknown"),
        (2, HIP6, "6.1", "fails"),
        (2, HIP6, "6.2", "runs"),
        (3, HIP6, "6.4", "fails"),
        (3, HIP7, "7.0", "unknown"),
        (3, HIP7, "7.1", "runs"),
        (3, HIP7, "10.1", "runs"),
        (3, HIP7, "11.0", "runs"),
    ],
)
def test_compressed_code_runs_only_where_it_is_known_to_load(
    tmp_path, compression, needs, rocm, expected
):
    found, reason = verdict(tmp_path, kernels(compression, needs=needs), rocm)
    assert found == expected
    assert (f"compressed-v{compression}" in (reason or "")) == (expected != "runs")


@pytest.mark.parametrize(
    ("lib", "marker", "expected"),
    [
        ("lib", ".info/version = 6.4.3", "fails"),
        ("lib/x86_64-linux-gnu", "share/doc", "unknown"),
    ],
)
def test_a_distros_runtime_may_load_more_than_amds(tmp_path, lib, marker, expected):
    prefix = make_tree(tmp_path / "rocm", marker, f"{lib}/{HIP6[0]} -> {HIP6[0]}.4.43483")
    make.write(prefix, {f"{lib}/{HIP6[0]}.4.43483": library(soname=HIP6[0])})
    assert verdict(tmp_path, kernels(3, needs=HIP6), prefix)[0] == expected


@pytest.mark.parametrize(
    ("contents", "version", "codes"),
    [
        (kernels(2, needs=HIP6), "1+rocm6.1", ["error version-tag-mismatch"]),
        (kernels(3, 6, needs=HIP7), "1+rocm7.0", []),
        (kernels(3, 6, needs=[*HIP7, "librocblas.so.5"]), "1+rocm10.1", []),
        (kernels(3, 6, needs=["libamdhip64.so.8"]), "1+rocm10.1", ["error version-tag-mismatch"]),
        (kernels(3, 6, needs=["libamdhip64.so.8"]), "1+rocm11.0", []),
        (kernels(3, needs=HIP6), "1", ["warning code-too-new"]),
        (kernels(1, needs=HIP6), "1", ["warning code-too-new"]),
        (kernels(2, needs=["libamdhip64.so.5"]), "1", ["error code-too-new"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_audit_compares_the_code_with_the_tag_and_the_sonames(tmp_path, contents, version, codes):
    wheel = make.wheel(tmp_path, {"k.so": contents}, version)
    assert list(by_code(run("audit", wheel, "--json", expect=None).json["findings"])) == codes


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (kernels(2, needs=HIP6), "now is for 6.2 to 6.4"),
        (library("gfx9-4-generic", needs=HIP6), "now is for 6.4"),
    ],
    ids=["compressed", "generic"],
)
def test_a_newer_format_of_code_loses_releases(tmp_path, new, words):
    old = make.wheel(tmp_path, {"k.so": kernels(needs=HIP6)})
    found = run("diff", old, make.wheel(tmp_path, {"k.so": new}, "2"), "--json", expect=1).json
    assert by_code(found["findings"])["error rocm-lost"].endswith(words)


@pytest.mark.parametrize(
    ("code", "gpu", "library_name", "rocm", "expected"),
    [
        ("gfx1250", "gfx1250", "libhipblaslt.so.1", "10.1", "runs"),
        ("gfx1250", "gfx1250", "librocblas.so.5", "7.13", "fails"),
        ("gfx1030", "gfx1030", "libhipblaslt.so.1", "10.1", "runs-without"),
        ("gfx1170", "gfx1170", "librocblas.so.5", "10.1", "fails"),
        ("gfx1170", "gfx1170", "librocblas.so.5", "10.3", "runs"),
        ("gfx942", "gfx942", "librocblas.so.6", "10.1", "fails"),
        ("gfx942", "gfx942", "librocm_sysdeps_z.so.1", "7.2", "fails"),
        ("gfx1250", "gfx1250-strict", "libc.so.6", "10.1", "fails"),
        ("gfx1250-strict", "gfx1250-strict", "libc.so.6", "10.1", "runs"),
        ("gfx12-5-generic", "gfx1250", "libc.so.6", "10.0", "fails"),
        ("gfx12-5-generic", "gfx1250", "libc.so.6", "10.1", "runs"),
    ],
)
def test_doctor_knows_the_newest_releases(tmp_path, code, gpu, library_name, rocm, expected):
    assert verdict(tmp_path, library(code, needs=[*HIP7, library_name]), rocm, gpu)[0] == expected


def test_builds_with_a_major_version_of_two_digits_are_chosen_by_number(tmp_path):
    files = {f"libk_rocm{name}.so": kernels(3, needs=HIP7) for name in ("72", "714", "100", "101")}
    wheel, hipship = make.wheel(tmp_path, files), InProcess(tmp_path / "cache", tmp_path)
    chosen = []
    for rocm in ("7.9", "7.14", "10.0", "rocm10.1.0", "10.10"):
        outcome = hipship("doctor", wheel, "--arch=gfx942", f"--rocm={rocm}", "--json")
        chosen.append(outcome.json["verdicts"][0]["build"])
    assert chosen == ["7.2", "7.14", "10.0", "10.1", "10.1"]


def test_the_front_page_lists_the_newest_rocm_first(tmp_path):
    for rocm in ("7.2", "10.1", "7.14", "10.0"):
        make_wheel(tmp_path / "dist", "demo", f"1+rocm{rocm}")
    run("index", tmp_path / "dist", "--output", tmp_path / "site", "--url", "https://example.org/")
    page = (tmp_path / "site/index.html").read_text()
    assert re.findall(r"demo==1\+rocm([\d.]+)", page) == ["10.1", "10.0", "7.14", "7.2"]
