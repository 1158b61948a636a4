"""hipship audit on files that real tools made, compared with what those tools read."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from hipship.binary.model import Depth
from hipship.binary.reader import read_artifact
from hipship.rocm.architectures import is_expected_in, known_archs
from support.command import Hipship
from support.in_process import by_code

BITSANDBYTES = "bitsandbytes-0.50.2-py3-none-manylinux_2_24_x86_64.whl"
BITSANDBYTES_SHA256 = "55348a9a4a21bfd99cf8c7b32fe67b4030ae5c2a05738e03c1747f65fa6ec283"
BOTH = ["gfx90a:xnack+", "gfx11-generic"]
# It needs no header, so it compiles quickly.
KERNEL = """
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
extern "C" __attribute__((global)) void tile(float* x) {
  __attribute__((shared)) float lds[256];
  lds[(int)x[0]] = x[1];
  __builtin_amdgcn_s_barrier();
  x[2] = lds[(int)x[3]];
}
extern "C" __attribute__((global, amdgpu_num_vgpr(8))) void spills(volatile float* x) {
  float held[64];
  _Pragma("unroll") for (int i = 0; i < 64; i++) held[i] = x[i];
  _Pragma("unroll") for (int i = 0; i < 64; i++) x[i] = held[i];
}
"""
FORMS = """
    PATH=${HIPCXX%/*}:$PATH
    cc="clang++ -O2 -fPIC -nogpulib -nogpuinc -c k.hip"
    both="--offload-arch=gfx90a:xnack+ --offload-arch=gfx11-generic"
    bare="--offload-device-only --no-gpu-bundle-output"
    $cc $both -o plain.o
    $cc $both -fgpu-rdc -o a-long-name-for-an-archive.o
    $cc $both -fgpu-rdc --offload-new-driver -o new-driver.o
    $cc $both --offload-device-only --offload-compress -o k.co
    $cc --offload-arch=gfx906:sramecc+:xnack- -mcode-object-version=5 $bare -o k.hsaco
    llvm-readelf --notes k.hsaco >notes.txt
    $cc $both -flto -o lto.o
    ar rc libk.a plain.o a-long-name-for-an-archive.o
    clang++ -shared plain.o -o libk.so -Wl,-rpath,/home/me/build
    llvm-objcopy --strip-sections libk.so stripped.so
    echo 'define spir_kernel void @k() addrspace(4) { ret void }' |
        llc -mtriple=spirv64-amd-amdhsa -filetype=obj -o k.spv
    clang-offload-bundler --type=o --output=spirv.co --input=/dev/null --input=k.spv \\
        --targets=host-x86_64-unknown-linux-gnu-,hip-spirv64-amd-amdhsa--amdgcnspirv
    mkdir each
    for arch in "$@"; do
        llvm-mc -triple=amdgcn-amd-amdhsa -mcpu=$arch -filetype=obj -o each/$arch </dev/null
    done
    for format in 4 6; do
        rpmbuild --quiet -bb --define "_topdir $PWD/rpm$format" --define "_rpmformat $format" \\
            --define "from $PWD" k.spec
    done
"""
SPEC = """
%define debug_package %{nil}
%define __os_install_post %{nil}
Name: k
Version: 1
Release: 1.rocm7.2
Summary: k
License: MIT
AutoReqProv: no
%description
%install
install -D %{from}/libk.so %{buildroot}/opt/k/libk.so.1
cd %{buildroot}/opt/k
ln libk.so.1 twin && ln -s libk.so.1 libk.so && cp %{from}/k.hsaco z.hsaco && touch empty
%files
/opt/k
"""
# The bundler takes one bundle, without padding. Each starts a page; the smallest come first.
LIST_BUNDLES = """
import mmap, os, re, struct, subprocess, sys
bundler = [os.path.dirname(os.environ["HIPCXX"]) + "/clang-offload-bundler", "--list", "--type=o"]
for name, offset, size, count in zip(*[iter(sys.argv[1:])] * 4):
    data = mmap.mmap(os.open(name, os.O_RDONLY), 0, prot=mmap.PROT_READ)
    pages = range(int(offset), int(offset) + int(size), 4096)
    starts = [at for at in pages if data[at : at + 10].startswith((b"CCOB", b"__CLANG_OF"))]
    spans = sorted(zip(starts, [*starts[1:], pages.stop]), key=lambda span: span[1] - span[0])
    print(len(starts), end="")
    for start, end in spans[: int(count)]:
        if layout := {2: "<I", 3: "<Q"}.get(data[start + 4]):
            end = start + struct.unpack_from(layout, data, start + 8)[0]
        with open("/tmp/bundle", "wb") as file:
            file.write(data[start:end])
        listed = subprocess.check_output([*bundler, "--input=/tmp/bundle"], text=True)
        print(";", starts.index(start), *re.findall(r"gfx\\S+", listed), end="")
    print()
"""
# Listing a compressed bundle unpacks it. Set this to compare every one, which takes minutes.
MOST_BUNDLES = 1000 if os.environ.get("HIPSHIP_TEST_ALL_BUNDLES") else 2


@pytest.fixture(scope="module")
def here(new_cache, tmp_path_factory):
    return Hipship(new_cache(), tmp_path_factory.mktemp("audit"))


@pytest.fixture(scope="module")
def made(here):
    """Audit what the newest SDK's tools write. Return the files by name, and the findings."""
    (here.cwd / "k.hip").write_text(KERNEL)
    (here.cwd / "k.spec").write_text(SPEC)
    archs = [
        arch for arch in known_archs() if arch.startswith("gfx") and is_expected_in(arch, "7.2")
    ]
    here("sdk", "run", "7.2", "--", "sh", "-ec", FORMS, "sh", *archs)
    patterns = ("*.o", "*.a", "*co", "*.so", "*.spv", "each", "rpm?/RPMS/*/*.rpm")
    names = [file.relative_to(here.cwd) for each in patterns for file in here.cwd.glob(each)]
    result = here("audit", *names, "--kernels", "--verify", "--json", expect=1).json
    return {file["path"]: file for file in result["files"]}, result["findings"]


@pytest.fixture(scope="module")
def sdks(here):
    return {sdk["name"]: sdk for sdk in here("sdk", "list", "--json").json["sdks"]}


def sha256_of(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


@pytest.fixture(scope="module")
def bitsandbytes(users_cache):
    def download(entry):
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "-d", entry]
        subprocess.run([*pip, "bitsandbytes==0.50.2"], check=True)

    wheel = users_cache.entry("tests", BITSANDBYTES_SHA256, download) / BITSANDBYTES
    assert sha256_of(wheel) == BITSANDBYTES_SHA256
    return wheel


def assert_the_bundler_agrees(here, sdk, files):
    """Compare with clang-offload-bundler. `files` maps paths in the SDK to paths on the host."""
    arguments = []
    for inside, file in files.items():
        with file.open("rb") as stream:
            section = ELFFile(stream).get_section_by_name(".hip_fatbin")
            arguments += [inside, section["sh_offset"], section["sh_size"], MOST_BUNDLES]
    listed = here("sdk", "run", sdk, "--", "python3", "-c", LIST_BUNDLES, *arguments).stdout
    for line, file in zip(listed.splitlines(), files.values(), strict=True):
        count, *samples = line.split(";")
        (binary,) = read_artifact(file, Depth(symbols=False, verify=False)).binaries
        assert len(binary.bundles) == int(count) > 0
        for number, *archs in map(str.split, samples):
            assert binary.bundles[int(number)] == set(archs) != set()


@pytest.mark.parametrize(
    ("name", "archs", "forms", "versions"),
    [
        ("plain.o", BOTH, ["plain"], [6]),
        ("libk.so", BOTH, ["plain"], [6]),
        ("a-long-name-for-an-archive.o", BOTH, ["relocatable"], []),
        ("new-driver.o", BOTH, ["offload-binary"], []),
        ("k.co", BOTH, ["compressed-v3"], [6]),
        ("k.hsaco", ["gfx906:sramecc+:xnack-"], ["bare"], [5]),
        ("k.spv", ["amdgcnspirv"], ["spirv"], []),
        ("spirv.co", ["amdgcnspirv"], ["plain", "spirv"], []),
    ],
)
def test_each_form_that_clang_writes_is_read(made, name, archs, forms, versions):
    (binary,) = made[0][name]["binaries"]
    assert (binary["archs"], binary["forms"]) == (archs, forms)
    assert binary["code_object_versions"] == versions


def test_a_static_library_is_read_object_by_object(made):
    assert {each["path"]: each["archs"] for each in made[0]["libk.a"]["binaries"]} == {
        "libk.a(plain.o)": BOTH,
        "libk.a(a-long-name-for-an-archive.o)": BOTH,
    }


def test_every_gpus_elf_number_matches_the_assemblers(made):
    binaries = made[0]["each"]["binaries"]
    assert len(binaries) > 40
    assert [each["archs"] for each in binaries] == [[each["path"]] for each in binaries]


def test_unreadable_code_and_leaked_rpaths_are_found(made):
    found = {(each["code"], each["file"]) for each in made[1] if "rpm" not in each["file"]}
    assert found == {
        ("gpu-code-unreadable", "lto.o"),
        ("gpu-code-unreadable", "stripped.so"),
        ("default-arch-only", "k.hsaco"),
        ("run-path-leak", "libk.so"),
        ("run-path-leak", "stripped.so"),
    }


def test_kernels_are_as_readelf_shows_them(made, here):
    notes = (here.cwd / "notes.txt").read_text()
    kernels = made[0]["k.hsaco"]["binaries"][0]["kernels"]
    for ours, theirs in {
        "vgprs": "vgpr_count",
        "sgprs": "sgpr_count",
        "lds_bytes": "group_segment_fixed_size",
        "scratch_bytes": "private_segment_fixed_size",
        "vgpr_spills": "vgpr_spill_count",
    }.items():
        assert [str(each[ours]) for each in kernels] == re.findall(rf"\.{theirs}: +(\d+)", notes)
    tile, spills = kernels
    assert (tile["name"], tile["lds_bytes"], tile["vgpr_spills"]) == ("tile", 1024, 0)
    assert spills["vgpr_spills"] > 0


@pytest.mark.parametrize("rpm_format", [4, 6])
def test_rpms_with_links_are_read_in_both_formats(made, here, rpm_format):
    artifact = read_artifact(*here.cwd.glob(f"rpm{rpm_format}/RPMS/*/*.rpm"))
    names = ("empty", "libk.so", "libk.so.1", "twin", "z.hsaco")
    assert sorted(artifact.files) == [f"opt/k/{name}" for name in names]
    assert sorted(each.archs for each in artifact.binaries) == [["gfx906:sramecc+:xnack-"], BOTH]
    assert (artifact.package.source, artifact.package.version) == ("k", "1-1.rocm7.2")


@pytest.mark.parametrize("sdk", ["5.7", "6.4", "7.2"])
@pytest.mark.nightly
def test_each_sdks_rocblas_is_as_the_bundler_lists_it(here, sdks, sdk):
    rocblas = sdks[sdk]["libraries"]["rocblas"]
    library = Path(rocblas["path"])
    (file,) = here("audit", library, "--json").json["files"]
    assert set() < set(rocblas["archs"]) <= {arch.partition(":")[0] for arch in file["archs"]}
    assert file["rocm"]["min"].startswith(sdk[0])
    inside = "/" / library.resolve().relative_to(Path(sdks[sdk]["path"]).resolve())
    assert_the_bundler_agrees(here, sdk, {inside: library})


def test_symbols_and_libraries_are_as_pyelftools_reads_them(sdks):
    library = Path(sdks["7.2"]["libraries"]["amdhip64"]["path"])
    (binary,) = read_artifact(library).binaries
    with library.open("rb") as stream:
        elf = ELFFile(stream)
        symbols = list(elf.get_section_by_name(".dynsym").iter_symbols())
        tags = elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")
        assert list(binary.needs) == [tag.needed for tag in tags]
    assert binary.defines == {each.name for each in symbols if each["st_shndx"] != "SHN_UNDEF"}
    assert ("malloc", "libc.so.6") in binary.imports
    assert "hip_6.0" in binary.versions
    assert binary.unread == ()


def test_bitsandbytes_has_six_builds_that_the_bundler_lists_alike(here, bitsandbytes):
    result = here("audit", bitsandbytes, "--expect-arch", "gfx942", "--json").json
    builds = {each["label"]: each for each in result["files"][0]["builds"]}
    assert list(builds) == ["6.4", "7.0", "7.1", "7.2", "7.14", "7.15"]
    assert (len(builds["6.4"]["archs"]), len(builds["7.2"]["archs"])) == (14, 15)
    assert builds["6.4"]["rocm"] == {"min": "6.3", "max": "6.4"}
    assert result["findings"] == []
    with zipfile.ZipFile(bitsandbytes) as wheel:
        names = [name for name in wheel.namelist() if "_rocm" in name]
        wheel.extractall(here.cwd, names)
    assert_the_bundler_agrees(here, "7.2", {name: here.cwd / name for name in names})


def test_bitsandbytes_gets_a_verdict_by_the_build_for_that_rocm(here, bitsandbytes):
    flags = ("--arch", "gfx942,gfx950,gfx1030", "--rocm", "6.4", "--json")
    result = here("doctor", bitsandbytes, *flags, expect=1).json
    assert [(each["build"], each["verdict"], *each["without"]) for each in result["verdicts"]] == [
        ("6.4", "runs"),
        ("6.4", "fails"),
        ("6.4", "runs-without", "hipblaslt"),
    ]
    assert "no code for gfx950" in by_code(result["findings"])["error arch-missing"]


def test_a_truncated_wheel_is_bad_input(here, bitsandbytes):
    os.truncate(shutil.copy(bitsandbytes, here.cwd / "cut.whl"), 30 << 20)
    message = here("audit", "cut.whl", "--json", expect=2).json["error"]["message"]
    assert message.startswith("cut.whl can't be read: the archive is cut short")


def test_a_build_proves_bare_code_objects_and_applies_a_waiver(hipship, here, made):
    shutil.copy(here.cwd / "k.hsaco", hipship.cwd)
    with (hipship.cwd / "CMakeLists.txt").open("a") as file:
        file.write("install(FILES k.hsaco DESTINATION scale/asm)\n")
    with (hipship.cwd / "pyproject.toml").open("a") as file:
        file.write(
            '[[tool.hipship.audit.waive]]\ncode = "arch-missing"\nreason = "it is optional"\n'
        )
    outcome = hipship("build", "--json", expect=1)
    assert by_code(outcome.cells["rocm5.7-wheel"]["error"]["findings"]) == {
        "error arch-unexpected": (
            "gfx906:sramecc+:xnack- was not asked for, but is in scale/asm/k.hsaco"
        )
    }
    assert (
        "gfx90a is missing from scale/asm/k.hsaco [arch-missing]; waived: it is" in outcome.stderr
    )
