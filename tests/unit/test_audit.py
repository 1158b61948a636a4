"""`hipship audit` on made-up files. The integration test has files that real tools made."""

import re

import pytest

from support import binaries as make
from support.binaries import code_object, library
from support.cacheless import refusal, run
from support.in_process import by_code

HIP6, HIP7 = ["libamdhip64.so.6"], ["libamdhip64.so.7"]
GOOD = library("gfx90a gfx942", needs=HIP7)
ROCBLAS = {"libs/librocblas-1a2b3c4d.so.5": library("gfx90a gfx942", needs=HIP7), "k.so": GOOD}
FOR_GFX90A = {"libs/rocblas/library/gfx90a/TensileLibrary_lazy_gfx90a.dat.zlib": b"x"}


def audit(*arguments, expect=0):
    return run("audit", *arguments, "--json", expect=expect).json


def found_in(*arguments, expect=0):
    return by_code(audit(*arguments, expect=expect)["findings"])


@pytest.mark.parametrize(
    ("files", "version", "expected", "finding", "words"),
    [
        ({"k.so": GOOD}, "1", "gfx1100", "error arch-missing", "from 1 of 1 offload bundles"),
        (
            {"k.so": library("gfx942", "gfx942 gfx90a")},
            "1",
            "gfx90a",
            "error arch-missing",
            "1 of 2",
        ),
        ({"k.so": library("gfx942", "gfx942 gfx90a")}, "1", "", "warning arch-partial", "gfx90a"),
        ({"k.so": library("gfx90a:xnack-")}, "1", "gfx90a:xnack+", "error arch-missing", "xnack+"),
        ({"k.so": library("gfx90a:xnack+")}, "1", "gfx90a", "warning arch-needs-xnack", "k.so"),
        ({"k.so": GOOD}, "1", "sm90", "error arch-missing", "sm90"),
        ({"k.so": library("gfx906")}, "1", "", "warning default-arch-only", "k.so"),
        ({"k.hsaco": code_object("gfx906")}, "1", "", "warning default-arch-only", "k.hsaco"),
        ({"k.so": library()}, "1+rocm7.2", "", "error no-gpu-code", "named for ROCm 7.2"),
        ({"k.so": library(needs=HIP7)}, "1", "", "warning no-gpu-code", "libamdhip64.so.7"),
        ({"k.so": library(imports=["hipModuleLoad"])}, "1", "", "note no-gpu-code", "as it runs"),
        ({"k.so": library()}, "1", "gfx942", "error arch-missing", "no GPU code"),
        ({"k.hsaco": b"new"}, "1+rocm7.2", "gfx942", "error gpu-code-unreadable", "k.hsaco"),
        ({"k.so": make.kpack_library("k", "a.kpack")}, "1", "", "warning kpack-missing", "a.kpack"),
        (
            {"k.so": library("gfx942", needs=[*HIP7, "librocblas.so.4"])},
            *(
                "1",
                "",
                "error rocm-mixed",
                "librocblas.so.4 (ROCm 6.0 to 6.4) and libamdhip64.so.7",
            ),
        ),
        ({"k.so": GOOD, "b.so": library(needs=HIP6)}, "1", "", "error rocm-mixed", "for b.so"),
        ({"k.so": GOOD}, "1+rocm6.4", "", "error version-tag-mismatch", "7.0 or later"),
        ({"k_rocm64.so": GOOD}, "1", "", "error version-tag-mismatch", "says ROCm 6.4"),
        (
            {"k.so": library("gfx942", needs=[*HIP6, "libhipblaslt.so.1"])},
            *("1+rocm6.4", "", "warning soname-not-amds", "libhipblaslt.so.1"),
        ),
        ({"k.so": GOOD, "libamdhip64.so": library()}, "1", "", "warning rocm-bundled", "runtime"),
        (
            ROCBLAS | FOR_GFX90A,
            "1",
            "",
            "error kernel-files-missing",
            "for gfx942, where it aborts",
        ),
        (
            {"k.so": GOOD, "libs/libhipblaslt.so.1": library(), **FOR_GFX90A},
            *("1", "gfx90a", "warning kernel-files-missing", "for gfx90a"),
        ),
        ({"k.so": library(run_path="/home/me/b")}, "1", "", "warning run-path-leak", "/home/me/b"),
        (
            {"k.so": library(run_path="$ORIGIN:")},
            "1",
            "",
            "warning run-path-leak",
            "current directory",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_fault_gives_one_finding(tmp_path, files, version, expected, finding, words):
    flags = ["--expect-arch", expected] if expected else []
    wheel = make.wheel(tmp_path, files, version)
    found = found_in(wheel, *flags, expect=int(finding.startswith("error")))
    assert list(found) == [finding]
    assert words in found[finding]


@pytest.mark.parametrize(
    ("files", "version", "expected"),
    [
        ({"k.so": library("gfx11-generic gfx9-4-generic")}, "1", "gfx110X-all;gfx942"),
        ({"k.so": library("amdgcnspirv")}, "1", "gfx1201"),
        ({"k.so": library("gfx90a:xnack+ gfx90a:xnack-", "gfx90a")}, "1", "gfx90a"),
        ({"k.so": library("gfx906")}, "1", "gfx906"),
        ({"k.so": library("gfx942", run_path="$ORIGIN/..:/opt/rocm-7.2.4/lib")}, "1", "gfx942"),
        ({"k.so": GOOD}, "1+rocm10.0", "gfx942"),
        (
            {"k.so": library("gfx942", needs=[*HIP6, "libhipblaslt.so.1"])},
            "1+rocm6.4.debian",
            "gfx942",
        ),
        ({"7/k.so": GOOD, "6/k.so": library("gfx942", needs=HIP6)}, "1", "gfx942"),
        (ROCBLAS | FOR_GFX90A, "1", "gfx90a"),
        (
            {"a/rocm7.2/k.so": library("gfx90a"), "b/rocm7.2/k.so": library("gfx942")},
            *("1", "gfx90a,gfx942"),
        ),
        (
            {f"k_{arch}.co": code_object(arch) for arch in ("gfx90a", "gfx942")},
            "1",
            "gfx90a,gfx942",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_correct_wheel_has_no_finding(tmp_path, files, version, expected):
    assert found_in(make.wheel(tmp_path, files, version), "--expect-arch", expected) == {}


def test_a_wheel_for_several_rocms_is_checked_build_by_build(tmp_path):
    files = make.plugins("5.7", "gfx942") | make.plugins("7.2", "gfx942 gfx1201")
    wheel = make.wheel(tmp_path, files)
    result = audit(wheel, "--expect-arch", "gfx942 gfx1201")
    assert [(each["label"], each["rocm"]) for each in result["files"][0]["builds"]] == [
        ("5.7", {"min": "5.0", "max": "5.7"}),
        ("7.2", {"min": "7.0", "max": None}),
    ]
    assert list(by_code(result["findings"])) == ["note arch-missing"]
    assert list(found_in(wheel, "--expect-arch", "gfx90a", expect=1)) == ["error arch-missing"]


def test_wheels_of_groups_are_checked_together(tmp_path):
    main, cdna, _ = make.split_wheels(tmp_path, {"cdna": "gfx942", "rdna": "gfx1100"})
    both = ("--expect-arch", "gfx942,gfx1100")
    assert found_in(tmp_path, *both) == {}
    assert list(found_in(main, cdna, *both, expect=1)) == ["error arch-missing"]
    assert found_in(main) == {"note no-gpu-code": "its GPU code may be in demo-cdna, demo-rdna"}


def test_the_debs_of_one_source_are_checked_together_and_metadata_files_are_skipped(tmp_path):
    files = {
        "host.deb": make.deb_of({"libh.so": library()}, "host", "1+rocm7.2"),
        "gpu.deb": make.deb_of({"libk.so": GOOD}, "gpu", "1+rocm7.2"),
        "gpu.deb.cdx.json": b"{}",
        "demo_1+rocm7.2.debian.tar.xz": make.tar_of({"debian/rules": b""}, "xz"),
        "demo-1.tar.gz": make.tar_of({"demo-1/PKG-INFO": b""}, "gz"),
    }
    assert found_in(*make.write(tmp_path, files).iterdir(), "--expect-arch", "gfx942") == {}
    assert list(found_in(tmp_path / "host.deb")) == ["warning no-gpu-code"]


def test_a_finding_in_a_static_library_names_the_package_that_holds_it(tmp_path):
    static = make.ar_of({"k.o": library("gfx90a", kind=1)})
    files = {"a.deb": make.deb_of({"libk.so": GOOD}), "dev.deb": make.deb_of({"k.a": static}, "d")}
    (found,) = audit(make.write(tmp_path, files), "--expect-arch", "gfx942", expect=1)["findings"]
    assert (found["path"], found["file"]) == ("k.a(k.o)", str(tmp_path / "dev.deb"))


def test_a_projects_own_version_is_not_a_rocm_version(tmp_path):
    files = {"demo_rocm-5.0.data/platlib/k.so": GOOD}
    assert found_in(make.wheel(tmp_path, files, "5.0", name="demo_rocm")) == {}


def test_a_loose_library_finds_its_kpack_archives_on_the_disk(tmp_path):
    files = {
        "lib/libk.so": make.kpack_library("k", "../.kpack/k_@GFXARCH@.kpack"),
        ".kpack/k_gfx942.kpack": make.kpack_archive({"k#0": "gfx942"}),
    }
    assert audit(make.write(tmp_path, files) / "lib/libk.so")["files"][0]["archs"] == ["gfx942"]


def test_a_recipe_waives_a_finding_for_the_paths_that_it_names(recipe_file):
    waiver = '[[audit.waive]]\ncode = "arch-missing"\npaths = "asm"\nreason = "for MI300 only"\n'
    recipe_file.write_text(recipe_file.read_text() + waiver)
    files = {"k.so": library("gfx942"), "demo/asm/k.hsaco": code_object("gfx942")}
    flags = ("--expect-arch", "gfx90a", "--recipe", recipe_file)
    found = audit(make.wheel(recipe_file.parent, files), *flags, expect=1)["findings"]
    assert [(each["path"], each["severity"], each["waived"]) for each in found] == [
        ("k.so", "error", None),
        ("demo/asm/k.hsaco", "note", "for MI300 only"),
    ]


@pytest.mark.parametrize(
    ("waiver", "message"),
    [
        ('code = "arch-mising"\nreason = "x"', "did you mean 'arch-missing'"),
        ('code = "feature-missing"\nreason = "x"', "can't be waived"),
        ('code = "arch-missing"\nreason = " "', "say why"),
        ('code = "arch-missing"', "reason"),
    ],
)
def test_a_waiver_needs_a_known_code_and_a_reason(recipe_file, waiver, message):
    recipe_file.write_text(f"{recipe_file.read_text()}[[audit.waive]]\n{waiver}\n")
    assert re.search(message, refusal("audit", recipe_file.parent, "--recipe", recipe_file))


def test_the_text_report_has_the_facts_and_no_control_characters(tmp_path):
    wheel = make.wheel(tmp_path, {"k\x1b[2J\nerror: x.so": library("gfx906", needs=HIP6)})
    text = run("audit", wheel).stdout
    assert "\x1b" not in text
    assert "\nerror" not in text
    assert "GPUs        gfx906\n" in text
    assert "ROCm        6.0 to 6.4\n" in text
    (found,) = audit(wheel)["findings"]
    assert text.endswith(f"[default-arch-only]\n  {found['remedy']}\n\n1 warning\n")
    assert "CMAKE_HIP_ARCHITECTURES" in found["remedy"]


@pytest.mark.parametrize(
    ("version", "path", "named"),
    [
        ("2.9.0+rocm7.2.4.git1", "k.so", ["7.2"]),
        ("1", "libbitsandbytes_rocm714.so", ["7.14"]),
        ("1", "opt/rocm-10.0/lib/a.so", ["10.0"]),
        ("1", "jax_rocm7_plugin/a.so", ["7"]),
        ("1.0-1.rocm6_4", "k.so", ["6.4"]),
        ("1", "librocm_smi64.so.1", []),
        ("1", "gloo-rocm_0.0+git20231202/k.so", []),
    ],
)
def test_a_rocm_version_is_read_from_a_name(tmp_path, version, path, named):
    deb = make.deb_of({path: library("gfx942", needs=["libamdhip64.so.5"])}, version=version)
    found = found_in(make.write(tmp_path, {"a.deb": deb}) / "a.deb", expect=len(named))
    assert re.findall(r"says ROCm ([\d.]*\d)", " ".join(found.values())) == named


@pytest.mark.parametrize(
    ("sonames", "versions", "words"),
    [
        (HIP6, [("libamdhip64.so.6", "hip_6.2")], ["6.2 to 6.4"]),
        (["libamdhip64.so.5", "librocblas.so.0"], [], ["5.0 to 5.7"]),
        (["libamdhip64.so.6", "libhipblaslt.so.1"], [], ["6.4"]),
        (["libamdhip64.so.8"], [], ["10.2 or later"]),
        (["librocrand.so.1"], [], ["any"]),
    ],
)
def test_sonames_and_symbol_versions_give_a_range(tmp_path, sonames, versions, words):
    make.write(tmp_path, {"k.so": library("gfx942", needs=sonames, needed_versions=versions)})
    assert re.findall(r"(?m)^  ROCm +(.*)", run("audit", tmp_path / "k.so").stdout) == words


def test_the_code_object_version_narrows_the_range(tmp_path):
    files = {"k.so": library(needs=HIP6), "k.hsaco": code_object("gfx942", version=6)}
    result = audit(make.wheel(tmp_path, files, "1+rocm6.2"), expect=1)
    assert result["files"][0]["rocm"] == {"min": "6.3", "max": "6.4"}
    assert result["files"][0]["binaries"][1]["rocm"] == {"min": "6.3", "max": None}
    assert "code object v6" in by_code(result["findings"])["error version-tag-mismatch"]


@pytest.mark.parametrize("remains", [b"", b"\x7fE", bytes(4096), b"version https://git-lfs.x/"])
def test_an_emptied_library_is_reported(tmp_path, remains):
    files = {"k.so": GOOD, "libm.so.1": remains, "script.so": b"INPUT(k.so)"}
    message = "libm.so.1 has the name of a library, but not the contents of one"
    assert found_in(make.wheel(tmp_path, files), expect=1) == {"error gpu-code-unreadable": message}
    assert "cut short" in refusal("audit", make.write(tmp_path, files) / "libm.so.1")


def test_a_truncated_library_is_detected_even_with_a_complete_section_table(tmp_path):
    whole = library("gfx942", sections={".text": bytes(12345)})
    cut = whole.replace((12345).to_bytes(8, "little"), (99999).to_bytes(8, "little"))
    assert re.search(
        r"the section \.text is cut short",
        refusal("audit", make.write(tmp_path, {"k.so": cut}) / "k.so"),
    )


def test_expect_arch_rejects_an_sdist_but_checks_an_installed_package(tmp_path):
    sdist = make.tar_of({"demo-1/PKG-INFO": b"", "demo-1/k.hip": b""})
    site = make.tar_of({"demo.egg-info/PKG-INFO": b"", "demo/k.so": GOOD})
    make.write(tmp_path, {"sdist.tar": sdist, "site.tar": site})
    assert "is source" in refusal("audit", tmp_path / "sdist.tar", "--expect-arch", "gfx1100")
    found = found_in(tmp_path, "--expect-arch", "gfx1100", expect=1)
    assert list(found) == ["error arch-missing"]


def test_a_broken_link_to_a_package_is_bad_input(tmp_path):
    (tmp_path / "demo.whl").symlink_to("gone.whl")
    assert "is a broken link" in refusal("audit", tmp_path)


def test_line_breaks_and_direction_controls_in_a_members_name_are_replaced(tmp_path):
    assert "a?b.so" in run("audit", make.wheel(tmp_path, {"a\u202eb.so": GOOD})).stdout
    assert re.search(r"a\?b\.so", refusal("audit", make.wheel(tmp_path, {"a\nb.so": GOOD[:99]})))
