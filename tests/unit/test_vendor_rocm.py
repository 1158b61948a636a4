"""The names, relations and checks of debs and RPMs for AMD's ROCm."""

from functools import partial
from pathlib import PurePosixPath
from types import SimpleNamespace

import pytest

from hipship.binary.reader import read_artifact
from hipship.formats.deb import relations
from hipship.formats.rpm import spec as rpm_spec
from hipship.formats.rpm.vendor_rocm import check_python_modules
from hipship.formats.vendor_rocm import check_portable, renamed_package
from hipship.util.errors import StepFailedError
from support import binaries
from support.vendor import StandInVendor

RPATH = ":".join(StandInVendor.rpath)
CONTROL = """\
Source: demo
Build-Depends: cmake (>= 3), libamdhip64-dev (>= 5.6) | nvidia-cuda-dev, hipcc,
# Optional.
 librocblas-dev [amd64] <!pkg.demo.noblas>, pkg-rocm-tools, rocfft

Package: libdemo-dev
Depends: libdemo0 (= ${binary:Version}), libamdhip64-dev, rocblas
Recommends:  kept,   as-written
Description: a demo
 Depends: libamdhip64-dev
"""
SPEC = """\
BuildRequires:  cmake >= 3, rocm-hip-devel >= 6.0
BuildRequires:  rocm-rpm-macros
BuildRequires:  (rocfft-devel or fftw-devel) cmake(hip) rocfft
%description
Requires: rocblas-devel
%package devel
Requires:       rocblas-devel%{?_isa} %{name}%{?_isa} = %{version}
"""


def renamer(rocm, *, is_amds, rpm=False):
    sdk = SimpleNamespace(rocm=rocm, vendor_packages=None, prefix=PurePosixPath("/usr"))
    if is_amds:
        sdk.vendor_packages = StandInVendor()
    namings = {"distro": "debian", "vendor": "amd-deb"}
    if rpm:
        namings = {"distro": "fedora", "vendor": "amd-rpm"}
    return partial(renamed_package, sdk, **namings)


def test_debian_control_gets_amds_names_and_keeps_its_conditions():
    assert relations.with_packages_renamed(CONTROL, renamer("7.2", is_amds=True)) == (
        "Source: demo\nBuild-Depends:\n cmake (>= 3),\n hip-dev,\n hipcc,\n rocm-device-libs,\n"
        " rocblas-dev [amd64] <!pkg.demo.noblas>,\n rocfft-dev,\n\n"
        "Package: libdemo-dev\nDepends:\n libdemo0 (= ${binary:Version}),\n hip-dev,\n hipcc,\n"
        " rocm-device-libs,\n rocblas,\nRecommends:  kept,   as-written\n"
        "Description: a demo\n Depends: libamdhip64-dev\n"
    )


def test_a_spec_gets_amds_names_in_its_tags_and_not_in_its_text():
    assert rpm_spec.with_packages_renamed(SPEC, renamer("10.0", is_amds=True, rpm=True)) == (
        "BuildRequires:  cmake >= 3, amdrocm-runtime-devel10.0\n"
        "BuildRequires:  (rocfft-devel or fftw-devel) cmake(hip) amdrocm-fft-devel10.0\n"
        "%description\nRequires: rocblas-devel\n%package devel\n"
        "Requires:       amdrocm-blas-devel10.0 %{name}%{?_isa} = %{version}\n"
    )


def test_with_a_distros_rocm_only_neutral_build_dependencies_are_renamed():
    rename = renamer("7.2", is_amds=False)
    own = CONTROL.replace(", rocfft", ", librocfft-dev")
    assert relations.with_packages_renamed(own, rename) == own
    renamed = relations.with_packages_renamed(CONTROL, rename)
    assert " libamdhip64-dev (>= 5.6) | nvidia-cuda-dev,\n" in renamed
    assert " pkg-rocm-tools,\n librocfft-dev,\n" in renamed
    spec = rpm_spec.with_packages_renamed(SPEC, renamer("7.2", is_amds=False, rpm=True))
    assert spec == SPEC.replace(" rocfft\n", " rocfft-devel\n")


def test_a_library_that_the_release_lacks_is_left_to_the_packagings_conditions():
    control = "Build-Depends: hipblaslt <!pkg.demo.nolt>\n"
    assert relations.with_packages_renamed(control, renamer("5.7", is_amds=False)) == control


@pytest.mark.parametrize("own", ["", "Build-Depends: cmake\n"])
def test_a_build_dependency_is_added_whether_or_not_there_are_any(own):
    control = relations.with_build_depends(f"Source: a\n{own}\nPackage: a\n", ["rocm-core"])
    rest = " cmake" if own else ""
    assert control == f"Source: a\nBuild-Depends:\n rocm-core,{rest}\n\nPackage: a\n"


def test_a_t64_library_may_also_have_its_former_name():
    depends = "libssl3t64 (>= 3.0.0), libaio1t64, libc6"
    assert relations.with_former_names(depends, {"libssl3t64": "libssl3"}) == (
        "libssl3t64 (>= 3.0.0) | libssl3 (>= 3.0.0), libaio1t64, libc6"
    )


def package_with(tmp_path, path="usr/lib64/libdemo.so", **options):
    file = tmp_path / "demo.rpm"
    file.write_bytes(binaries.rpm_of({path: binaries.library(**options)}))
    return [read_artifact(file)]


@pytest.mark.parametrize(
    ("library", "newest", "too_new"),
    [
        ("libc.so.6", "GLIBC_2.28", "GLIBC_2.34"),
        ("libc.so.6", "GLIBC_2.3.4", "GLIBC_ABI_DT_RELR"),
        ("libstdc++.so.6", "GLIBCXX_3.4.25", "GLIBCXX_3.4.26"),
        ("libstdc++.so.6", "CXXABI_1.3.11", "CXXABI_1.3.13"),
        ("libgcc_s.so.1", "GCC_7.0.0", "GCC_12.0.0"),
    ],
)
def test_a_symbol_version_that_rhel_8_lacks_is_named(tmp_path, library, newest, too_new):
    old = package_with(tmp_path, needed_versions=[(library, newest), ("libz.so.1", "ZLIB_9")])
    check_portable(old, StandInVendor(), None)
    new = package_with(tmp_path, needed_versions=[(library, newest), (library, too_new)])
    with pytest.raises(StepFailedError, match=f"lib64/libdemo.so in demo.rpm needs {too_new}, "):
        check_portable(new, StandInVendor(), None)


def test_a_binary_that_links_rocm_must_have_the_whole_rpath(tmp_path):
    needs = ["libamdhip64.so.5"]
    check_portable(package_with(tmp_path, needs=needs, run_path=RPATH), StandInVendor(), None)
    partly = package_with(tmp_path, needs=needs, run_path=StandInVendor.rpath[0])
    with pytest.raises(StepFailedError, match="its RPATH lacks /opt/rocm/lib"):
        check_portable(partly, StandInVendor(), None)


def test_openmp_from_rocms_clang_needs_that_clang_on_the_rpath(tmp_path):
    found = package_with(tmp_path, needs=["libomp.so"], run_path=f"{RPATH}:/opt/rocm/lib/llvm/lib")
    check_portable(found, StandInVendor(), None)
    lost = package_with(tmp_path, needs=["libomp.so"], run_path=RPATH)
    with pytest.raises(StepFailedError, match=r"libomp\.so, which comes with ROCm's clang"):
        check_portable(lost, StandInVendor(), None)


def test_only_an_abi3_module_may_be_for_another_python_than_the_sdks(tmp_path):
    def with_module(name):
        path = f"usr/lib64/python3.12/site-packages/{name}"
        return package_with(tmp_path, path, exports=["PyInit_demo"])

    check_python_modules(with_module("demo.abi3.so"), "3.13", None)
    check_python_modules(with_module("demo.so"), "3.12", None)
    with pytest.raises(StepFailedError, match=r"compiled for the SDK's Python 3\.13"):
        check_python_modules(with_module("demo.so"), "3.13", None)
