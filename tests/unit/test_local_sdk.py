"""The cache key of a local SDK, on a made-up ROCm."""

import pytest

from hipship.sdk.provider import SdkRequest
from support.layouts import make_amd, make_tree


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
