"""Neutral package names, and what they become for each provider and ROCm release."""

import runpy

import pytest

from hipship.rocm.packages import (
    RuntimePackages,
    amd_runtime_packages,
    components,
    development_packages,
    is_available,
    neutral_name,
    translate_package,
    typo_hint,
)
from hipship.util.errors import BadInputError
from support.command import REPOSITORY


@pytest.mark.parametrize("name", ["hipblas", "libhipblas-dev"])
@pytest.mark.parametrize(
    ("repository", "packages"),
    [
        (("debian", "5.7"), "libhipblas-dev"),
        (("fedora",), "hipblas-devel"),
        (("amd-deb", "6.2.4"), "hipblas-dev"),
        (("amd-deb", "6.3"), "hipblas-dev hipblas-common-dev"),
        (("amd-rpm", "7.2.4"), "hipblas-devel hipblas-common-devel"),
        (
            ("amd-deb", "7.12", "gfx94X-dcgpu"),
            "amdrocm-blas-dev7.12-gfx94x amdrocm-hipblas-common-dev7.12-gfx94x "
            "amdrocm-solver-dev7.12-gfx94x amdrocm-sparse-dev7.12-gfx94x",
        ),
        (
            ("amd-rpm", "10.0.1"),
            "amdrocm-blas-devel10.0 amdrocm-hipblas-common-devel10.0 "
            "amdrocm-solver-devel10.0 amdrocm-sparse-devel10.0",
        ),
    ],
    ids=str,
)
def test_a_neutral_name_or_debians_gives_each_providers_packages(name, repository, packages):
    assert development_packages([name, "git"], *repository) == [*packages.split(), "git"]


def test_only_packages_with_gpu_code_are_named_after_the_family():
    names = ["hip", "rccl", "rocfft", "hipfft"]
    assert development_packages(names, "amd-deb", "7.12", "gfx1151") == [
        "amdrocm-runtime-dev7.12",
        "amdrocm-rccl-dev7.12-gfx1151",
        "amdrocm-fft-dev7.12-gfx1151",
    ]
    assert development_packages(["rccl"], "amd-deb", "7.13", "gfx1151") == ["amdrocm-rccl-dev7.13"]


@pytest.mark.parametrize("name", ["libhipblaslt-dev", "libomp-dev", "libomp-22-dev", "libhipblas0"])
def test_a_providers_own_name_stays_whatever_the_table_says_of_the_release(name):
    assert development_packages([name], "debian", "5.7") == [name]


def test_an_amdrocm_name_gets_the_release_of_the_sdk_once():
    names = ["amdrocm-fft-dev", "amdrocm-fft-dev7.14"]
    assert development_packages(names, "amd-deb", "7.14") == ["amdrocm-fft-dev7.14"]


@pytest.mark.parametrize("name", ["rocm-smi", "amd-smi", "rocm-cmake", "hipcc", "rocminfo"])
def test_a_neutral_name_that_is_a_debian_package_still_installs_it(name):
    assert name in development_packages([name], "debian", "6.4")


def test_openmp_is_that_of_the_releases_clang():
    assert development_packages(["openmp"], "debian", "5.7") == ["libomp-17-dev"]
    assert development_packages(["openmp"], "debian", "7.2") == ["libomp-22-dev"]


@pytest.mark.parametrize(
    ("name", "repository", "message"),
    [
        ("hipblaslt", ("debian", "5.7"), "with ROCm 5.7; the first is for ROCm 6.4"),
        ("hiptensor", ("debian", "7.2"), "Debian has no package for hiptensor with ROCm 7.2"),
        ("librocalution-dev", ("amd-deb", "7.12"), "AMD has no package for librocalution-dev"),
    ],
)
def test_a_library_that_the_provider_lacks_is_an_error(name, repository, message):
    with pytest.raises(BadInputError, match=message):
        development_packages([name], *repository)


def test_a_distros_packaging_helpers_are_dropped_only_for_amd():
    assert translate_package("rocm-rpm-macros", "amd-rpm", "7.2") == []
    assert translate_package("rocm-rpm-macros", "fedora") is None


@pytest.mark.parametrize("naming", ["debian", "fedora", "amd-deb", "amd-rpm"])
def test_each_rows_first_package_translates_back_to_the_row(naming):
    # These share their package with another row.
    shared = {"roctx": "roctracer", "rocm-device-libs": "hipcc"}
    for name in components():
        if is_available(name, naming):
            first = development_packages([name], naming)[0]
            assert neutral_name(first) in (name, shared.get(name, name))


@pytest.mark.parametrize(
    ("arguments", "packages"),
    [
        (("libamdhip64.so.6", "6.4"), RuntimePackages("hip-runtime-amd")),
        (("libMIOpen.so.1", "7.2"), RuntimePackages("miopen-hip")),
        (("librocblas.so.5", "7.12", "gfx94x"), RuntimePackages("amdrocm-blas7.12-gfx94x")),
        (("libamdhip64.so.7", "10.0"), RuntimePackages("amdrocm-runtime10.0")),
        (
            ("libhipblaslt.so.1", "10.0"),
            RuntimePackages("amdrocm-blas-host10.0", ["amdrocm-blas10.0-gfx942"]),
        ),
        (
            ("librccl.so.1", "7.13"),
            RuntimePackages("amdrocm-rccl7.13", ["amdrocm-rccl7.13-gfx942"]),
        ),
        (("libmigraphx_c.so.3", "10.0"), None),
        (("libz.so.1", "7.2"), None),
    ],
    ids=str,
)
def test_a_soname_gives_amds_packages(arguments, packages):
    assert amd_runtime_packages(*arguments, archs=["gfx942"]) == packages


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("hipbals", "; did you mean 'hipblas'?"),
        ("librocftt-dev", "; did you mean 'librocfft-dev'?"),
        ("hipblas", ""),
        ("libuv1-dev", ""),
    ],
)
def test_a_likely_typo_gets_a_hint(name, hint):
    assert typo_hint(name) == hint


def test_the_manuals_table_is_up_to_date(capsys):
    runpy.run_path(str(REPOSITORY / "docs/generate_package_names.py"), run_name="__main__")
    page = REPOSITORY / "docs/reference/package-names.md"
    assert page.read_text() == capsys.readouterr().out, "make generated"
