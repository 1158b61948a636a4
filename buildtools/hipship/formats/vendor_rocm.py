"""What debs and RPMs share when they are for a vendor's ROCm on any distro, as with AMD's.

Such packages are built with the manylinux compilers, and are checked here against RHEL 8, the
oldest distro that AMD supports.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from hipship.binary.model import Artifact, Binary
from hipship.rocm.installation import RUNTIME
from hipship.rocm.packages import Naming, components, translate_package
from hipship.sdk.base import Sdk
from hipship.sdk.vendor import Dependency, VendorPackages
from hipship.util import progress
from hipship.util.errors import BadInputError, StepFailedError, join_names
from hipship.util.files import read_data_file

_OPENMP = "libomp.so"
_SONAME = re.compile(r"lib.+\.so\.\d+")
_SYMBOL_VERSION = re.compile(r"(\w+)_(\d+(?:\.\d+)*)")


def vendor_sonames(sdk: Sdk, vendor: VendorPackages) -> list[str]:
    """Return the sonames of the vendor's libraries that a build in this SDK can link."""
    names = sorted(file.name for file in sdk.installation.library_directory.iterdir())
    return [name for name in names if _SONAME.fullmatch(name) and vendor.owns(name)]


def release_dependencies(sdk: Sdk, archs: Sequence[str]) -> list[Dependency]:
    """Return the build dependencies that tie a source package to the vendor's ROCm release."""
    vendor = sdk.vendor_packages
    if vendor is None:
        return []
    runtime = [name for name in vendor_sonames(sdk, vendor) if name.startswith(f"{RUNTIME}.")]
    return vendor.depends(runtime, archs)


def renamed_package(
    sdk: Sdk, name: str, for_build: bool, *, distro: Naming, vendor: Naming
) -> list[str] | None:
    """Return the packages that the packaging must name in place of `name`, or None to keep it.

    A vendor's names replace Debian's, Fedora's and neutral ones. With a distro's own ROCm, only
    neutral names of build dependencies are replaced.
    """
    component = components().get(name)
    # `Depends: rocblas` asks for the library, and not for its headers.
    if component and component.libraries and not for_build:
        return None
    try:
        if sdk.vendor_packages:
            return translate_package(name, vendor, sdk.rocm, sdk.vendor_packages.family)
        if component and for_build and str(sdk.prefix) == "/usr":
            packages = translate_package(name, distro, sdk.rocm)
            return None if packages == [name] else packages
    except BadInputError:
        # This release lacks it. A condition may leave it out, and else the packaging tool says so.
        return None
    return None


def sonames_needed_by(artifact: Artifact) -> set[str]:
    return {soname for binary in artifact.binaries for soname in binary.needs}


def check_portable(artifacts: Sequence[Artifact], vendor: VendorPackages, log: Path | None) -> None:
    """Raise unless every binary can load on the oldest distro, and finds the vendor's libraries."""
    baseline = read_data_file(__file__, "vendor_rocm.toml")
    needed, own = set(), set()
    for artifact in artifacts:
        needed |= sonames_needed_by(artifact)
        own |= {file.rpartition("/")[2] for file in artifact.files}
        for binary in artifact.binaries:
            where = f"{binary.path} in {artifact.path.name}"
            if too_new := _versions_beyond(binary, baseline["symbol-versions"]):
                raise StepFailedError(
                    f"{where} needs {join_names(too_new)}, which {baseline['distro']} lacks",
                    "Compile it with CMake, or with a compiler from PATH such as cc or hipcc. "
                    "It can't be a prebuilt file, or link one of the SDK's static libraries.",
                    log,
                )
            _check_rpath(binary, where, vendor, log)
    others = needed - own - set(baseline["libraries"])
    if from_sdk := sorted(soname for soname in others if not vendor.owns(soname)):
        progress.note(f"the packages suit only distros that have {join_names(from_sdk)}")


def _check_rpath(binary: Binary, where: str, vendor: VendorPackages, log: Path | None) -> None:
    missing = [directory for directory in vendor.rpath if directory not in binary.run_paths]
    linked = list(filter(vendor.owns, binary.needs))
    if linked and missing:
        raise StepFailedError(
            f"{where} links {linked[0]}, and its RPATH lacks {join_names(missing)}",
            "The loader does not search there by itself. Don't remove or replace the RPATH in the "
            "packaging.",
            log,
        )
    searches_llvm = any("/llvm/" in os.path.normpath(directory) for directory in binary.run_paths)
    if _OPENMP in binary.needs and _OPENMP not in linked and not searches_llvm:
        raise StepFailedError(
            f"{where} links {_OPENMP}, which comes with ROCm's clang and is not on its RPATH",
            f"Add {vendor.rpath[-1]}/llvm/lib to its RPATH, and depend on the package that has the "
            "library. Or build without OpenMP.",
            log,
        )


def _versions_beyond(binary: Binary, newest: dict[str, str]) -> list[str]:
    """Return the symbol versions that a binary needs, and that are above those in `newest`."""
    beyond = []
    for _, name in binary.needed_versions:
        numbered = _SYMBOL_VERSION.fullmatch(name)
        if numbered and numbered[1] in newest:
            if Version(numbered[2]) > Version(newest[numbered[1]]):
                beyond.append(name)
        elif name.startswith("GLIBC_"):  # Such as GLIBC_ABI_DT_RELR or GLIBC_PRIVATE.
            beyond.append(name)
    return sorted(set(beyond))
