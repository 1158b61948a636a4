"""deb, rpm and conan on a small project: one series, source packages, and the same bytes again."""

import hashlib
import itertools
import shutil
import struct
import subprocess
import tarfile
from pathlib import Path

import pytest

from hipship.binary.reader import read_artifact
from hipship.formats.rpm.spec import for_cell, release_for
from hipship.formats.source_package import EmbeddedSettings
from support.command import REPOSITORY, Hipship, replace_in
from support.packagers import Packager, one_artifact, rpm_files
from support.patching import diff, numbered, write_series

PROJECT = Path(__file__).parent / "projects/scale"
FACTOR = "src/factor.hpp"
CHANGELOG = "".join((PROJECT / "scale.spec").read_text().partition("%changelog")[1:])
ROCMS = ["5.7", "6.4", "7.2", "7.12", "10.0"]
# Those of %optflags on x86-64 that need no file of Fedora's.
FEDORAS_FLAGS = (
    "-O2 -fexceptions -g -grecord-gcc-switches -pipe -Wall -Werror=format-security -m64 "
    "-Wp,-D_GLIBCXX_ASSERTIONS -fstack-protector-strong -march=x86-64 -mtune=generic "
    "-fasynchronous-unwind-tables -fstack-clash-protection -fcf-protection -mtls-dialect=gnu2 "
    "-fno-omit-frame-pointer -mno-omit-leaf-frame-pointer"
)
# Each of make, rpm, Jinja, Conan, CMake and the shell would read something into this.
WORDS = r""" 100% a+=b #1 $(id) `id` ${HOME} %name {{ 1 }} it's "so" \n """
SETTINGS = f"""
[tool.hipship.build]
environment.WORDS = '''{WORDS}'''
definitions.WORDS = '''{WORDS}'''
definitions.NOTES = "{{source}}/CMakeLists.txt"
before-build = ["grep 7.75f {FACTOR} && echo '#define GENERATED' > src/generated.hpp"]
"""
CHECKS = f"""
set(expected [=[{WORDS}]=])
if(NOT (WORDS STREQUAL expected AND "$ENV{{WORDS}}" STREQUAL expected AND EXISTS "${{NOTES}}"))
  message(FATAL_ERROR "the settings came as: ${{WORDS}}, $ENV{{WORDS}} and ${{NOTES}}")
endif()
target_compile_options(scale PRIVATE -include "${{PROJECT_SOURCE_DIR}}/src/generated.hpp")
if(NOT EXISTS "${{PROJECT_SOURCE_DIR}}/src/lines.txt")
  file(STRINGS src/moved.txt edits REGEX edited)
  if(NOT edits STREQUAL "edited first;edited second")
    message(FATAL_ERROR "the patches made: ${{edits}}")
  endif()
endif()
"""
FIRST, BOTH = numbered(line9="edited first"), numbered(line9="edited first", line20="edited second")
# As quilt writes it, and two lines off.
SHIFTED = diff("src/lines.txt", "1\n2\n" + numbered(), "1\n2\n" + FIRST)
SHIFTED = SHIFTED.replace("--- a/", "--- scale.orig/").replace("+++ b/", "+++ scale/")
MOVED = "diff --git a/src/lines.txt b/src/moved.txt\n"
MOVED += "similarity index 90%\nrename from src/lines.txt\nrename to src/moved.txt\n"
MOVED += diff("src/lines.txt", FIRST, BOTH).replace("b/src/lines", "b/src/moved")


def checkout(directory):
    project = shutil.copytree(PROJECT, directory / "project")
    recipe = project / "pyproject.toml"
    replace_in(recipe, "package.name", 'package.patches = "../series"\npackage.name')
    recipe.write_text(recipe.read_text() + SETTINGS)
    with (project / "CMakeLists.txt").open("a") as file:
        file.write(CHECKS)
    old = (project / FACTOR).read_text()
    series = {"fixes/100%.patch -R": diff(FACTOR, old.replace("3.25", "7.75"), old)}
    (project / "src/lines.txt").write_text(numbered())
    write_series(directory / "series", series | {"shifted.patch": SHIFTED, "moved.patch": MOVED})
    return project


@pytest.fixture(scope="module")
def main(new_cache, tmp_path_factory):
    return Hipship(new_cache(), checkout(tmp_path_factory.mktemp("first")))


@pytest.fixture(scope="module")
def builds(main):
    users_home = main.cwd.parent / "conan home"
    report = main(
        "test", "--format=wheel,deb,rpm,conan", "--json", env={"CONAN_HOME": str(users_home)}
    ).json
    assert [cell["status"] for cell in report["cells"]] == ["passed"]
    assert not users_home.exists()
    return {cell["format"]: cell for cell in report["builds"]}


@pytest.fixture
def other(main, builds, tmp_path):
    return Hipship(main.cache, checkout(tmp_path))


def test_the_rpm_has_the_patch_and_the_feature_that_the_spec_leaves_off(builds):
    rpm = one_artifact(builds["rpm"], "-1.rocm5.7.x86_64.rpm")
    assert struct.pack("<f", 7.75) in rpm_files(rpm)["./usr/lib/scale/libscale.so"]
    assert "scale_banner" in read_artifact(rpm).binaries[0].defines
    assert {Path(name).name for name in rpm_files(one_artifact(builds["rpm"], ".src.rpm"))} == {
        *("scale.spec", "scale-1.0.tar.gz", "hipship.cmake"),
        *("fixes-100-.patch", "shifted.patch", "moved.patch", "hipship-before-build.patch"),
    }


def test_another_directory_time_and_umask_give_the_same_bytes_with_no_network(main, other):
    cut_off = ["unshare", "--map-root-user", "--net", "sh", "-c", 'umask 077 && exec "$@"', "sh"]
    other("build", "--format=wheel,deb,rpm", "--offline", "--no-cache", prefix=cut_off)
    again, first = (
        {
            file.name: hashlib.sha256(file.read_bytes()).hexdigest()
            for file in run.cwd.glob("dist/rocm5.7/*")
        }
        for run in (other, main)
    )
    assert again == {name: sha for name, sha in first.items() if ".conan." not in name}
    assert {Path(name).suffix for name in again} >= {".whl", ".deb", ".dsc", ".rpm"}


def test_check_reproducible_passes_an_rpm_and_skips_conan(other):
    result = other("build", "--format=rpm,conan", "--check-reproducible", "--offline", "--json")
    assert [cell["reproducible"] for cell in result.json["cells"]] == [True, None]
    assert "Conan archives" in result.stderr


def test_check_reproducible_says_where_builds_differ(hipship):
    replace_in(hipship.cwd / "src/scale.hip", '"scale"', "TAG")
    with (hipship.cwd / "CMakeLists.txt").open("a") as file:
        file.write('string(RANDOM tag)\ntarget_compile_definitions(scale PRIVATE TAG="${tag}")\n')
    result = hipship("build", "--check-reproducible", "--json", expect=1)
    (cell,) = result.json["cells"]
    found = {item["file"]: item["what"] for item in cell["differences"]}
    assert cell["reproducible"] is False
    assert ".rodata" in found["scale/libscale.so"]
    assert "scale/libscale.so: sections" in result.stderr
    (kept,) = hipship.cache.glob("logs/*-again/*.whl")
    assert kept.read_bytes() != Path(cell["artifacts"][0]).read_bytes()


def test_the_exported_conan_recipe_builds_without_hipship(other, tmp_path):
    (cell,) = other("patch", "export", "--format=conan", "--without=banner", "--json").json["cells"]
    (tmp_path / "packager").mkdir()
    packager = Packager(other.cache, other.cwd, "5.7", tmp_path / "packager").with_conan()
    packager.copy_in(cell["artifacts"])
    packager.run(
        "tar xf *.tar.gz && cd scale-*/ && conan profile detect\n"
        "conan create recipe --no-remote --profile hipship.profile\n"
        "conan cache save 'scale/*:*' --file /build/made.tgz"
    )
    (library,) = read_artifact(packager.directory / "made.tgz").binaries
    assert (library.archs, "scale_banner" in library.defines) == (["gfx90a"], False)


def test_where_fedoras_macros_exist_they_are_used(tmp_path):
    """The macros are stand-ins, so the commands are only expanded and not run."""
    macros = {
        **{"fedora": "44", "cmake": "their-cmake", "cmake_build": "their-build"},
        **{"rocmllvm_bindir": "/their/llvm", "rocm_gpu_list_default": '"gfx900;gfx1151"'},
    }

    def commands(spec):
        (tmp_path / "gemm-core.spec").write_text(spec)
        defined = [f"--define={name} {value}" for name, value in macros.items()]
        command = ["rpmspec", "--parse", *defined, tmp_path / "gemm-core.spec"]
        return set(subprocess.check_output(command, text=True).split())

    spec = (REPOSITORY / "recipes/gemm-core/gemm-core.spec").read_text()
    theirs = {"their-cmake", "their-build", "-DCMAKE_HIP_COMPILER=/their/llvm/clang++"}
    assert commands(spec) >= {*theirs, '-DCMAKE_HIP_ARCHITECTURES="gfx900;gfx1151"'}
    settings = EmbeddedSettings("gfx942", {}, {}, "", "/build/source")
    assert commands(for_cell(spec, "7.2", [], {"hipblaslt": False}, settings)) >= {
        *theirs,
        '-DCMAKE_HIP_ARCHITECTURES="gfx942"',
        "-DGEMM_CORE_HIPBLASLT=0",
    }


def test_the_specs_flags_compile_a_kernel_when_they_come_from_fedoras(hipship):
    spec = REPOSITORY / "recipes/gemm-core/gemm-core.spec"
    parsed = subprocess.check_output(["rpmspec", "--parse", spec], text=True)
    flags = parsed[parsed.index("export HIPFLAGS") :].partition("${HIPFLAGS-}")
    (hipship.cwd / "k.hip").write_text("__attribute__((device)) void k() {}\n")
    compiler = "$(hipconfig -l)/clang++ -x hip --offload-arch=gfx90a -nogpuinc -nogpulib"
    script = f'CXXFLAGS="{FEDORAS_FLAGS}"\n{flags[0]}"\n{compiler} $HIPFLAGS -c k.hip'
    hipship("sdk", "run", "7.2", "--", "sh", "-ec", script)
    assert (hipship.cwd / "k.o").exists()


def test_rpm_releases_sort_by_release_and_then_by_rocm():
    pairs = itertools.product(["0.1.rc1", "1.fc44", "1.fc44.1", "2.fc44", "10.fc44"], ROCMS)
    releases = itertools.pairwise(f"1.0-{release_for(*pair)}" for pair in pairs)
    questions = [f"--eval=%{{lua:print(rpm.vercmp('{a}', '{b}'))}}" for a, b in releases]
    assert subprocess.check_output(["rpm", *questions], text=True).split() == ["-1"] * 24


@pytest.mark.parametrize(
    ("earlier", "later"),
    [("1", "1.fix1"), ("1.fc44", "1.fc44.git2"), ("1~rc1", "1"), ("1.a", "1.1")],
)
def test_rpm_releases_with_letters_keep_their_order(earlier, later):
    a, b = (f"1.0-{release_for(release, '7.2')}" for release in (earlier, later))
    question = f"--eval=%{{lua:print(rpm.vercmp('{a}', '{b}'))}}"
    assert subprocess.check_output(["rpm", question], text=True).strip() == "-1"


def test_a_spec_with_branches_and_an_automatic_changelog_builds(other):
    spec = other.cwd / "scale.spec"
    setup = "%if %{with snapshot}\n%setup -q -n git\n%else\n%autosetup -p1 -n Scale\n%endif"
    replace_in(spec, "%autosetup -p1", setup)
    replace_in(spec, "%description", "%if 0%{?suse_version}\n%package libs\n%endif\n%description")
    replace_in(spec, CHANGELOG, "%changelog\n%autochangelog\n")
    cell = other("build", "--format=rpm", "--json").cells["rocm5.7-rpm"]
    library = rpm_files(one_artifact(cell, ".x86_64.rpm"))["./usr/lib/scale/libscale.so"]
    assert struct.pack("<f", 7.75) in library


def test_rpmlint_takes_a_library_in_the_loaders_own_directory(hipship):
    versioned = "set_target_properties(scale PROPERTIES SOVERSION 1)\n"
    versioned += "install(TARGETS scale LIBRARY DESTINATION lib NAMELINK_SKIP)"
    replace_in(
        hipship.cwd / "CMakeLists.txt", "install(TARGETS scale DESTINATION lib/scale)", versioned
    )
    replace_in(hipship.cwd / "scale.spec", "/*/scale/", "/*/libscale.so.1")
    cell = hipship("build", "--format=rpm", "--json").cells["rocm5.7-rpm"]
    assert "./usr/lib/libscale.so.1" in rpm_files(one_artifact(cell, ".x86_64.rpm"))


def test_a_native_source_package_keeps_what_dpkg_takes_for_leftovers(hipship):
    replace_in(hipship.cwd / "debian/changelog", "(1.0-1)", "(1.0)")
    (hipship.cwd / "src/vendor.a").write_text("!<arch>\n")
    (cell,) = hipship("patch", "export", "--format=deb", "--json").json["cells"]
    with tarfile.open(one_artifact(cell, ".xz")) as archive:
        assert any(name.endswith("/src/vendor.a") for name in archive.getnames())


@pytest.mark.parametrize(
    ("format_name", "file", "old", "new", "status", "message"),
    [
        ("rpm", "scale.spec", "%autosetup -p1", "%setup -q", 1, f"left {FACTOR}"),
        ("rpm", "scale.spec", "URL:", "Bogus: 1\nURL:", 1, "Unknown tag: Bogus"),
        ("rpm", "scale.spec", "build.\n", f"{'long ' * 20}\n", 1, "E: description-line-too-long"),
        ("rpm", "scale.spec", CHANGELOG, "", 1, "E: no-changelogname-tag"),
        ("conan", "conanfile.py", '"rocm": ["ANY"], ', "", 2, "lacks the options rocm"),
        ("conan", "conanfile.py", "apply_conandata_patches(self)", "pass", 1, f"left {FACTOR}"),
    ],
)
def test_faulty_packaging_fails_the_cell(other, format_name, file, old, new, status, message):
    replace_in(other.cwd / file, old, new)
    replace_in(other.cwd / "pyproject.toml", "before-build", "# before-build")
    (other.cwd / "src/generated.hpp").touch()
    assert message in other("build", f"--format={format_name}", expect=status).stderr
    assert not (other.cwd / "dist").exists()
