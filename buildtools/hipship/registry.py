"""The package formats and SDK providers, by name. A new one is a module, and a row here.

A row holds the few facts that validating a recipe takes. Everything else is asked of the class
that it names, through `formats.base.get_format` or `sdk.provider.get_provider`.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from hipship.rocm.architectures import split_list
from hipship.util.errors import unknown_name


class FileName(NamedTuple):
    """How an SBOM makes a package URL from a file's name."""

    # The URL's type, such as pypi or generic.
    kind: str
    # It has the groups `name` and `version`. Any others become the URL's qualifiers.
    pattern: str
    namespace: str = ""


@dataclass(frozen=True)
class FormatEntry:
    # A subclass of `Format`, as MODULE:CLASS.
    implementation: str
    # Without these, an artifact's SBOM has no version and no package URL.
    file_names: tuple[FileName, ...] = ()
    # Whether it is or becomes a wheel. These formats share the `python` and `torch` axes, the
    # recipe's keys for wheels, and the conditions of patches and overrides.
    is_python: bool = False
    # For a format whose one cell merges what each SDK built: the format that the SDKs build.
    merges: str | None = None
    # The Debian packages that it needs in an SDK, which no other format's build sees.
    tools: tuple[str, ...] = ()


@dataclass(frozen=True)
class ProviderEntry:
    # A subclass of `Provider`, as MODULE:CLASS.
    implementation: str
    # The keys of an [sdk.NAME] table that it takes, and those of them of which it requires one.
    keys: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    # The key that selects it in a table that names no provider. The last such provider wins.
    implied_by: str | None = None


_WHEEL = FileName("pypi", r"(?P<name>[^-]+)-(?P<version>[^-]+)-.+\.whl")
_SDIST = FileName("pypi", r"(?P<name>.+)-(?P<version>[^-]+)\.tar\.gz")
_DEB = FileName("deb", r"(?P<name>[^_]+)_(?P<version>[^_]+)_(?P<arch>[^_]+)\.[du]?deb", "debian")
_DSC = FileName("deb", r"(?P<name>[^_]+)_(?P<version>[^_]+)\.dsc", "debian")
_RPM = FileName("rpm", r"(?P<name>.+)-(?P<version>[^-]+-[^-]+)\.(?P<arch>\w+)\.rpm")
_CONAN = FileName("conan", r"(?P<name>.+)-(?P<version>[^-]+)-rocm.+\.conan\.tgz")

# What tests and the distros' builds may take for granted. Wheels are compiled with clang alone.
GCC = ("build-essential",)
_DEB_TOOLS = (*GCC, "debhelper", "dh-python", "lintian", "pkg-rocm-tools")
_RPM_TOOLS = (*GCC, "rpm", "rpmlint", "debugedit", "elfutils", "file")

FORMATS = {
    "wheel": FormatEntry("hipship.formats.wheel.build:Wheel", (_WHEEL,), is_python=True),
    "deb": FormatEntry("hipship.formats.deb.build:Deb", (_DEB, _DSC), tools=_DEB_TOOLS),
    "rpm": FormatEntry("hipship.formats.rpm.build:Rpm", (_RPM,), tools=_RPM_TOOLS),
    "conan": FormatEntry("hipship.formats.conan.build:Conan", (_CONAN,), tools=GCC),
    "sdist": FormatEntry(
        "hipship.formats.wheel.sdist:Sdist", (_WHEEL, _SDIST), is_python=True, tools=GCC
    ),
    "universal": FormatEntry(
        "hipship.formats.wheel.build:Wheel", (_WHEEL,), is_python=True, merges="wheel"
    ),
}
DEFAULT_FORMAT = "wheel"
# The merged format, whose cell and output directory have its name in place of an SDK's.
UNIVERSAL = "universal"

PROVIDERS = {
    "debian": ProviderEntry(
        "hipship.sdk.providers.debian:DebianProvider",
        ("rocm", "distro", "packages"),
        ("rocm", "distro"),
    ),
    "amd": ProviderEntry(
        "hipship.sdk.providers.amd.provider:AmdProvider",
        ("rocm", "release", "family", "packages"),
        required=("rocm",),
    ),
    "local": ProviderEntry(
        "hipship.sdk.providers.local:LocalProvider", ("path", "rocm", "python"), implied_by="path"
    ),
    "image": ProviderEntry(
        "hipship.sdk.providers.image:ImageProvider",
        ("image", "rocm", "path", "python", "setup", "packages"),
        required=("image",),
        implied_by="image",
    ),
}
DEFAULT_PROVIDER = "debian"
# No table declares a CUDA toolkit: its name, such as cuda13, selects this provider.
CUDA_PROVIDER = ProviderEntry("hipship.sdk.providers.cuda:CudaProvider")


def tools_for_tests(name: str) -> list[str]:
    """Return the Debian packages that an SDK needs to install and test a format's artifacts."""
    return sorted({*GCC, *FORMATS[name].tools})


def all_tools() -> list[str]:
    """Return the Debian packages of a whole SDK: every format's tools, and one for packagers."""
    return sorted({"autopkgtest", *(tool for entry in FORMATS.values() for tool in entry.tools)})


def parse_formats(values: Iterable[str]) -> list[str]:
    """Return the format names in comma-separated values, or raise ValueError."""
    formats = split_list(value.lower() for value in values)
    for name in formats:
        if name not in FORMATS:
            raise ValueError(unknown_name("format", name, FORMATS))
    return formats


def per_sdk_formats(names: Iterable[str]) -> list[str]:
    """Return the formats that each SDK must build for these: `universal` becomes `wheel`."""
    return list(dict.fromkeys(FORMATS[name].merges or name for name in names))


def is_among(name: str, listed: Collection[str]) -> bool:
    """Tell whether format `name` is in `listed`. Wheel, sdist and universal count as one."""
    if FORMATS[name].is_python:
        return any(FORMATS[other].is_python for other in listed)
    return name in listed
