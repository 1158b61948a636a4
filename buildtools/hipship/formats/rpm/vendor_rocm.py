"""Makes RPMs depend on a vendor's ROCm, and suit RHEL although Debian's rpm builds them."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from packaging.version import Version

from hipship.binary.model import Artifact
from hipship.formats.base import BuildContext
from hipship.formats.vendor_rocm import vendor_sonames
from hipship.runtime.base import Runtime
from hipship.sdk.base import Sdk
from hipship.sdk.vendor import Dependency, VendorPackages
from hipship.util.errors import StepFailedError
from hipship.util.templates import render_template

# The newest Python that RHEL 8, 9 and 10 all have.
_NEWEST_PYTHON = "3.12"
_IN_PYTHON = re.compile(r"usr/lib(?:64)?/python(3\.\d+)/")

_SET_UP_LIKE_RHEL = """\
echo /usr/lib64 > /etc/ld.so.conf.d/rhel.conf && ldconfig
for directory in /usr/lib*/python3.*/site-packages; do
  [ -d "$directory" ] || continue
  echo "$directory" >> /usr/lib/python3/dist-packages/rhel.pth
  python=/usr/bin/$(basename "${directory%/*}")
  [ -e "$python" ] || ln -s python3 "$python"
done
"""


def requirements_of(dependencies: Iterable[Dependency]) -> list[str]:
    """Return dependencies as the values of Requires tags."""
    requirements = []
    for dependency in dependencies:
        names = " or ".join(dependency.names)
        if dependency.at_least:
            requirements.append(f"{names} >= {dependency.at_least}")
        if dependency.below:
            requirements.append(f"{names} < {dependency.below}")
        if not dependency.at_least and not dependency.below:
            requirements.append(f"({names})" if len(dependency.names) > 1 else names)
    return requirements


def dependency_generator(build: BuildContext, vendor: VendorPackages) -> str:
    """Return the script that gives rpm the vendor's package names in place of its sonames."""
    libraries = {}
    for soname in vendor_sonames(build.sdk, vendor):
        libraries[soname] = {
            "requires": requirements_of(vendor.depends([soname], build.archs)),
            "recommends": requirements_of(vendor.kernels([soname], build.archs)),
        }
    return render_template(__package__, "dependencies.sh.jinja", libraries=libraries)


def python_on_rhel(sdk: Sdk) -> str:
    """Return the version of the Python that the RPMs are for, unless the spec names another."""
    return min(sdk.python.version, _NEWEST_PYTHON, key=Version)


def check_python_modules(rpms: Sequence[Artifact], sdk_python: str, log: Path | None) -> None:
    """Raise if a module that only the SDK's Python can load is in another Python's directory."""
    for rpm in rpms:
        for binary in rpm.binaries:
            directory = _IN_PYTHON.search(binary.path)
            is_tied = binary.is_python_module and not binary.name.endswith(".abi3.so")
            if directory and is_tied and directory[1] != sdk_python:
                raise StepFailedError(
                    f"{binary.path} in {rpm.path.name} was compiled for the SDK's Python "
                    f"{sdk_python}, and the RPM is for RHEL's Python {directory[1]}",
                    "Build the module for the stable ABI, as NAME.abi3.so. If your users have "
                    f"Python {sdk_python}, put `%global python3_pkgversion {sdk_python}` in the "
                    "spec.",
                    log,
                )


def with_rhel_directories(runtime: Runtime) -> Runtime:
    """Make a throw-away Debian system find what RPMs have installed in RHEL's directories."""
    runtime.check("adding RHEL's directories", ["sh", "-ec", _SET_UP_LIKE_RHEL])
    runtime = runtime.searching("PKG_CONFIG_PATH", "/usr/lib64/pkgconfig")
    return runtime.searching("CMAKE_PREFIX_PATH", "/usr/lib64/cmake")
