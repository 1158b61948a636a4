"""`hipship diff` on made-up packages."""

import hashlib
import json

import pytest

from support import binaries as make
from support.binaries import library
from support.cacheless import refusal, run
from support.in_process import by_code

HIP7 = ["libamdhip64.so.7"]


def diff(old, new, *flags, expect=0):
    found = by_code(run("diff", old, new, *flags, "--json", expect=expect).json["findings"])
    return {key: text for key, text in found.items() if "size" not in key and "manifest" not in key}


def with_manifest(file, features=(), patches=(), hipcc="7.2"):
    package = {"name": "hipcc", "version": hipcc, "path": "h.deb", "size": 1, "sha256": "0" * 64}
    sha256 = hashlib.sha256(file.read_bytes()).hexdigest()
    manifest = {
        **dict.fromkeys(("hipship", "package", "cell", "key", "format", "source_sha256"), "x"),
        **{key: [] for key in ("archs", "binaries", "sysroot", "python_packages")},
        "artifact": {"path": file.name, "size": file.stat().st_size, "sha256": sha256},
        "source_date_epoch": 1,
        "features": dict(features),
        "patches": [{"name": name, "sha256": digest} for name, digest in dict(patches).items()],
        "sdk": {"name": "7.2", "provider": "debian", "rocm": "7.2", "suites": []}
        | {"packages": [package]},
    }
    file.with_name(f"{file.name}.manifest.json").write_text(json.dumps(manifest))
    return file


@pytest.mark.parametrize(
    ("old", "new", "finding", "words"),
    [
        (library("gfx90a gfx942"), library("gfx942"), "arch-lost", "k.so lost: gfx90a"),
        (library("gfx90a", "gfx90a"), library("gfx90a", ""), "arch-lost", "lost: gfx90a"),
        (library("gfx90a"), library("gfx90a:xnack-"), "arch-lost", "lost: gfx90a:xnack+"),
        (library("gfx12-generic"), library("gfx1201"), "arch-lost", "lost: gfx1200"),
        (library(exports=["a", "b"]), library(exports=["a"]), "symbol-lost", "exports: b"),
        (library(soname="k.so.1"), library(soname="k.so.2"), "soname-lost", "k.so.1 to k.so.2"),
        (library(needs=["libamdhip64.so.6"]), library(needs=HIP7), "rocm-lost", "6.0 to 6.4"),
        (
            library(needs=[*HIP7, "libhipblaslt.so.1"]),
            library(needs=HIP7),
            "library-lost",
            "blaslt",
        ),
        (library(), b"text", "binary-lost", "k.so"),
        (
            library("gfx942"),
            library(sections={".hip_fatbin": b"new!"}),
            "gpu-code-unreadable",
            "k.so",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_loss_fails_unless_it_is_allowed(tmp_path, old, new, finding, words):
    pair = make.wheel(tmp_path, {"k.so": old}), make.wheel(tmp_path, {"k.so": new}, "1.1")
    errors = {key: text for key, text in diff(*pair, expect=1).items() if key.startswith("error")}
    assert list(errors) == [f"error {finding}"]
    assert words in errors[f"error {finding}"]
    assert f"note {finding}" in diff(*pair, "--allow", finding)


def test_a_new_version_that_only_gains_passes(tmp_path):
    same = {"soname": "libk.so.1", "needs": HIP7}
    old = {"libk.so.1.0": library("gfx1200", exports=["a", "__hip_cuid_1"], **same)}
    new = {"libk.so.1.1": library("gfx12-generic", exports=["a", "b"], **same)}
    assert diff(make.wheel(tmp_path, old), make.wheel(tmp_path, new, "1.1")) == {
        "note arch-added": "libk.so.1.1 gained: gfx1201",
        "note symbol-added": "libk.so.1.1 now exports: b",
    }


def test_directories_are_paired_by_sdk_and_package(tmp_path):
    for side, version, rocms in (("old", "1.0", ("6.4", "7.2")), ("new", "1.1", ("7.2",))):
        for rocm in rocms:
            directory = tmp_path / side / f"rocm{rocm}"
            make.wheel(directory, make.plugins(rocm, "gfx942"), f"{version}+rocm{rocm}")
            make.write(directory, {f"demo_{version}.deb": make.deb_of({}, version=version)})
    found = run("diff", tmp_path / "old", tmp_path / "new", "--json", expect=1).json["findings"]
    lost = [each["file"] for each in found if each["severity"] == "error"]
    assert lost == sorted(map(str, (tmp_path / "old/rocm6.4").iterdir()))
    assert list(diff(tmp_path / "new", tmp_path / "old")) == ["note artifact-added"]


def test_splitting_a_wheel_loses_only_what_no_group_has(tmp_path):
    make.wheel(tmp_path / "whole", make.plugins("7.2", "gfx90a gfx942 gfx1100"))
    make.split_wheels(tmp_path / "split", {"cdna": "gfx942", "rdna": "gfx1100"})
    assert diff(tmp_path / "whole", tmp_path / "split", expect=1) == {
        "note artifact-added": "packages are new: demo-cdna, demo-rdna",
        "error arch-lost": "demo/lib/rocm7.2/*/libdemo_hip_plugin.so lost: gfx90a",
    }


def test_a_wheel_for_several_rocms_is_compared_build_by_build(tmp_path):
    new = make.plugins("6.4", "gfx90a") | make.plugins("7.2", "gfx90a gfx942")
    old = new | make.plugins("5.7", "gfx942") | make.plugins("6.4", "gfx90a gfx942")
    assert diff(make.wheel(tmp_path, old), make.wheel(tmp_path, new, "2"), expect=1) == {
        "error arch-lost": "demo/lib/rocm6.4/libdemo_hip_plugin.so lost: gfx942",
        "error rocm-lost": "the build for ROCm 5.7 is gone",
    }


def test_features_patches_and_sdk_packages_are_compared_by_the_manifests(tmp_path):
    old, new = (make.wheel(tmp_path, {"k.so": library()}, version) for version in "12")
    with_manifest(old, {"lt": True}, {"a": "1", "b": "2", "c": "3"})
    with_manifest(new, {"lt": False}, {"renamed": "1", "b": "9"}, "7.3")
    assert diff(old, new, expect=1) == {
        "error feature-lost": "features are now off: lt",
        "error patch-lost": "patches are no longer applied: c",
        "note patch-changed": "patches have changed: b",
        "note sdk-changed": "the SDK has other packages: hipcc 7.2 -> 7.3",
    }
    make.wheel(tmp_path, {"k.so": library(), "data": bytes(range(256)) * 9}, "2")
    assert list(by_code(run("diff", old, new, "--json").json["findings"])) == [
        "warning no-manifest",
        "warning size-changed",
    ]


def test_an_empty_directory_is_bad_input(tmp_path):
    assert "holds no package" in refusal("diff", tmp_path, tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "finding"),
    [
        (
            {"demo.libs/libk-1a2b3c4d.so": library("gfx90a gfx942", soname="libk-1a2b3c4d.so")},
            {"demo.libs/libk-5e6f7a8b.so": library("gfx942", soname="libk-5e6f7a8b.so")},
            "arch-lost",
        ),
        (
            {"k.hsaco": make.code_object("gfx942")},
            {"k.hsaco": make.code_object("gfx942", version=6)},
            "rocm-lost",
        ),
        ({"demo/debug/k.so": library("gfx942")}, {}, "binary-lost"),
        (
            {f"kernels/{name}.hsaco": make.code_object("gfx942") for name in ("add", "mul")},
            {"kernels/add.hsaco": make.code_object("gfx942")},
            "binary-lost",
        ),
        (
            {"k.so": library("gfx90a gfx942 future")},
            {"k.so": library("gfx942 future")},
            "arch-lost",
        ),
    ],
    ids=["vendored", "newer code", "in debug/", "one of many code objects", "partly unreadable"],
)
def test_a_loss_is_found_in_every_kind_of_file(tmp_path, old, new, finding):
    found = diff(make.wheel(tmp_path, old), make.wheel(tmp_path, new, "1.1"), expect=1)
    assert [key for key in found if key.startswith("error")] == [f"error {finding}"]


def test_a_symbol_version_is_part_of_the_interface(tmp_path):
    old = make.wheel(tmp_path, {"k.so": library(soname="k.so", versions=["k.so", "K_1", "K_2"])})
    new = make.wheel(tmp_path, {"k.so": library(soname="k.so", versions=["K_2"])}, "1.1")
    assert diff(old, new, expect=1) == {
        "error symbol-lost": "k.so no longer has the symbol versions: K_1"
    }


def test_a_static_library_is_compared_whole_whatever_its_objects_are_called(tmp_path):
    old, new = (make.ar_of({name: library("gfx942", kind=1)}) for name in ("k(1).o", "k(2).o"))
    assert diff(make.wheel(tmp_path, {"k.a": old}), make.wheel(tmp_path, {"k.a": new}, "2")) == {}


def test_a_split_wheel_alone_says_that_its_code_was_not_compared(tmp_path):
    main, _ = make.split_wheels(tmp_path, {"cdna": "gfx942"})
    assert "demo-cdna" in diff(main, main)["warning gpu-code-unreadable"]
