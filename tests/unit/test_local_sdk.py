"""A local SDK on a made-up ROCm: its cache key, and AMD's tarballs and wheels."""

import io
import os
import shutil
import tarfile

import pytest

from hipship.config.loader import load_recipe
from hipship.sdk.provider import SdkRequest
from hipship.util.errors import HipshipError
from support.layouts import make_amd, make_tree
from support.stand_in_sdks import path_with_build_tools


@pytest.fixture
def rocm(tmp_path):
    more = ("include/rocprim/block/scan.hpp", "include/rocblas.h", "bin/hipcc")
    return make_amd(tmp_path / "my rocm", "7.2.0", *more)


@pytest.fixture
def new_sdk(rocm, cache, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(rocm))
    request = SdkRequest.of(None, "local", builds=False)
    return lambda: request.install(cache)


@pytest.fixture
def digest(new_sdk, monkeypatch):
    # Asking the machine's Python would start a program.
    monkeypatch.setattr(type(new_sdk()), "python_id", "python")
    return lambda: new_sdk().digest


@pytest.mark.parametrize(
    "file",
    [
        "include/hip/hip_runtime.h",
        "include/rocprim/block/scan.hpp",
        "include/rocblas.h",
        "lib/cmake/hip/hip-config.cmake",
        "lib/libamdhip64.so.7.2.1",
        "lib/llvm/lib/clang/22/lib/amdgcn/bitcode/ocml.bc",
        "bin/hipcc",
    ],
)
def test_a_file_that_is_changed_in_place_changes_the_key(rocm, digest, file):
    before = digest()
    assert digest() == before
    (rocm / file).write_text("patched")
    assert digest() != before


@pytest.mark.parametrize(
    ("variable", "counts"),
    [
        *((name, True) for name in ("CXXFLAGS", "rocblas_ROOT", "hipblaslt_DIR", "LD_RUN_PATH")),
        *((name, False) for name in ("XDG_RUNTIME_DIR", "CI_PROJECT_DIR", "SLURM_JOB_ID")),
    ],
)
def test_the_variables_that_affect_a_build_change_the_key(digest, monkeypatch, variable, counts):
    before = digest()
    monkeypatch.setenv(variable, "/elsewhere")
    assert (digest() != before) == counts


@pytest.mark.parametrize(
    ("variable", "file"),
    [("CPATH", "deep/a.h"), ("LIBRARY_PATH", "liba.a"), ("CMAKE_PREFIX_PATH", "include/a.h")],
)
def test_a_file_on_a_search_path_changes_the_key(digest, tmp_path, monkeypatch, variable, file):
    monkeypatch.setenv(variable, str(tmp_path / "site"))
    before = digest()
    make_tree(tmp_path / "site", file)
    assert digest() != before


@pytest.mark.parametrize(
    ("variable", "value", "file"),
    [
        ("CXXFLAGS", "-O2 -I{}", "deep/a.h"),
        ("CPPFLAGS", "-isystem {}", "a.h"),
        ("LDFLAGS", "-L{} -s", "liba.a"),
        ("fmt_ROOT", "{}", "include/a.h"),
    ],
)
def test_a_file_that_a_flag_or_a_root_leads_to_changes_the_key(
    digest, tmp_path, monkeypatch, variable, value, file
):
    monkeypatch.setenv(variable, value.format(tmp_path / "site"))
    before = digest()
    make_tree(tmp_path / "site", file)
    assert digest() != before


def test_a_header_in_a_linked_directory_changes_the_key(digest, tmp_path, monkeypatch):
    make_tree(tmp_path, "view/other.h", "package/a.h")
    (tmp_path / "view/package").symlink_to("../package")
    for name in ("loop", "again"):
        (tmp_path / "package" / name).symlink_to("../view")
    monkeypatch.setenv("CPATH", str(tmp_path / "view"))
    before = digest()
    (tmp_path / "package/a.h").write_text("patched")
    assert digest() != before


@pytest.mark.parametrize(
    ("variable", "counts"),
    [
        *((name, True) for name in ("WITH_DISPLAY", "MAX_TERM_COUNT", "USE_TERMINAL")),
        *(
            (name, False)
            for name in ("DISPLAY", "TERM", "TERM_SESSION_ID", "GNOME_TERMINAL_SCREEN")
        ),
    ],
)
def test_only_the_variables_of_a_login_are_left_out(new_sdk, monkeypatch, variable, counts):
    monkeypatch.setenv(variable, "1")
    assert (variable in new_sdk().inherited) == counts


def test_a_new_version_of_the_users_compiler_changes_the_key(digest, tmp_path, monkeypatch):
    compiler = make_tree(tmp_path, "gcc/g++") / "gcc/g++"
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", f"ccache {compiler}")
    before = digest()
    compiler.write_text("newer")
    assert digest() != before


@pytest.fixture
def request_for(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", path_with_build_tools(tmp_path / "tools"))

    def request(path):
        recipe = f'package.name = "x"\nmatrix.archs = "gfx90a"\nsdk.mine.path = "{path}"\n'
        (tmp_path / "hipship.toml").write_text(recipe)
        return SdkRequest.of(load_recipe(tmp_path / "hipship.toml"), "mine")

    return request


def pack(tarball, prefix, top="."):
    with tarfile.open(tarball, "w:gz") as archive:
        archive.add(prefix, top)
    return tarball


@pytest.mark.parametrize("top", [".", "rocm"])
def test_a_tarball_is_unpacked_once_for_each_content(request_for, cache, tmp_path, top):
    tarball = pack(tmp_path / "a.tar.gz", make_amd(tmp_path / "old", "10.0.0"), top)
    assert request_for("a.tar.gz").find(cache) is None
    first = request_for("a.tar.gz").install(cache)
    assert (first.rocm, first.vendor) == ("10.0", "amd")
    assert first.prefix.is_relative_to(cache.root)
    copy = shutil.copy2(tarball, tmp_path / "b.tar.gz")
    assert request_for("b.tar.gz").find(cache).prefix == first.prefix

    pack(tarball, make_amd(tmp_path / "new", "10.1.0"), top)
    os.utime(tarball, ns=(0, copy.stat().st_mtime_ns))
    assert request_for("a.tar.gz").install(cache).rocm == "10.1"


def test_a_tarball_that_is_cut_short_or_has_no_rocm_is_refused(request_for, cache, tmp_path):
    tarball = pack(tmp_path / "a.tar.gz", make_amd(tmp_path / "rocm", "10.0.0"))
    tarball.write_bytes(tarball.read_bytes()[:-20])
    with pytest.raises(HipshipError, match=r"a\.tar\.gz: not a whole tar"):
        request_for("a.tar.gz").install(cache)
    assert request_for("a.tar.gz").find(cache) is None
    pack(tarball, make_tree(tmp_path / "other", "README", "LICENSE"))
    with pytest.raises(HipshipError, match=f"there is no ROCm in {tarball}"):
        request_for("a.tar.gz").install(cache)


@pytest.mark.parametrize("name", ["link/file", "../../../../outside/file"])
def test_a_tarball_writes_nothing_outside_its_directory(request_for, cache, tmp_path, name):
    (tmp_path / "outside").mkdir()
    link = tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "outside")
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    with pytest.raises(HipshipError, match="not a whole tar"):
        request_for("a.tar.gz").install(cache)
    assert not list((tmp_path / "outside").iterdir())


@pytest.mark.parametrize(
    ("files", "remedy"),
    [
        ([], "Install rocm[devel] there"),
        (["rocm_sdk_devel/_devel.tar.xz"], "Run `"),
    ],
)
def test_wheels_that_cannot_build_yet_say_what_to_run(request_for, cache, tmp_path, files, remedy):
    venv = make_tree(tmp_path / "my venv", "bin/rocm-sdk")
    make_tree(venv / "lib/python3.12/site-packages", "_rocm_sdk_core/lib/libamdhip64.so.7", *files)
    with pytest.raises(HipshipError, match="can't build") as refusal:
        request_for("my venv").install(cache)
    assert refusal.value.remedy.startswith(remedy)
    assert f"`'{venv}/bin/rocm-sdk' init`" in refusal.value.remedy


def test_tests_load_the_wheels_libraries_that_have_the_device_wheels_kernels(
    request_for, cache, tmp_path
):
    make_amd(tmp_path / "site/_rocm_sdk_devel", "10.0.0", "lib/librocblas.so.5")
    make_tree(tmp_path / "site", "_rocm_sdk_libraries/lib/librocblas.so.5")
    path = request_for("site").install(cache).runtime.variables["LD_LIBRARY_PATH"]
    assert path.index("_rocm_sdk_libraries") < path.index("_rocm_sdk_devel")
