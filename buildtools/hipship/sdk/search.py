"""Finding a ROCm version in Debian, where versions migrate from suite to suite."""

import re
from collections.abc import Iterator

from hipship.base import settings
from hipship.base.cache import Cache
from hipship.base.errors import SdkUnavailableError, StepFailedError
from hipship.base.network import require_network
from hipship.recipe.sdks import SdkSpec
from hipship.sdk.apt import AptArchive, open_archive
from hipship.sdk.lock import DebianPackage, RootLock
from hipship.sdk.mirror import debian_mirror, debian_snapshot

# This package's version is ROCm's. hipcc's is not: Debian has had 7.0 beside HIP 6.4.
HIP_PACKAGE = "libamdhip64-dev"

TOOLS = (
    *("hipcc", HIP_PACKAGE, "build-essential", "cmake", "ninja-build", "ccache", "pkgconf"),
    *("mawk", "debhelper", "dh-python", "lintian", "python3-dev", "python3-pip", "python3-venv"),
    *("autopkgtest", "pkg-rocm-tools", "rpm", "rpmlint", "debugedit", "elfutils"),
)

# Only these come from experimental, which also has its own glibc and CMake.
_ROCM_PACKAGES = "*hip* *roc* *rccl* *miopen* libhsa* libamd-comgr*"


def find_root(cache: Cache, name: str, spec: SdkSpec, extras: list[str]) -> RootLock:
    require_network(f"SDK {name}")
    archives = {"Debian has now": (debian_mirror(), False)}
    if snapshot := debian_snapshot(spec.rocm):
        archives["The snapshot has"] = (snapshot, True)
    report: list[str] = []
    remedy = "Check the network, HIPSHIP_DEBIAN_MIRROR and the debian-archive-keyring package."
    for heading, (url, is_snapshot) in archives.items():
        with open_archive(cache, url, is_snapshot=is_snapshot) as archive:
            offered = archive.versions_of(HIP_PACKAGE)
            versions = ", ".join(f"{_upstream(offered[suite])} in {suite}" for suite in offered)
            report.append(f"{heading}: {versions or 'no ROCm that could be read'}.")
            if offered:
                remedy = (
                    "Choose what Debian has, or set HIPSHIP_DEBIAN_SNAPSHOT to a dated archive."
                )
            for suites in _candidates(offered, spec.rocm):
                try:
                    packages = _solve(archive, suites, spec, extras)
                    return RootLock(spec=spec, extras=extras, suites=suites, packages=packages)
                except StepFailedError as error:
                    report.append(f"In {' + '.join(suites)}, {error.message}")
            report += [f"apt said: {problem}" for problem in archive.problems[:3]]
            # A mirror that can't be read does not show that the version has left Debian.
            if not (archive.versions_of("dpkg") or settings.debian_snapshot()):
                break
    wanted = ", ".join([*spec.packages, *extras])
    raise SdkUnavailableError(
        "\n".join(
            [f"SDK {name}: found no ROCm {spec.rocm}{wanted and f' with {wanted}'} in Debian."]
            + [f"  {line}" for line in report]
        ),
        remedy,
    )


def _upstream(debian_version: str) -> str:
    return re.split(r"[-+~]", debian_version.rpartition(":")[2])[0]


def _is_release(debian_version: str, rocm: str) -> bool:
    return f"{_upstream(debian_version)}.".startswith(f"{rocm}.")


def _candidates(offered: dict[str, str], rocm: str) -> Iterator[list[str]]:
    for suite, version in offered.items():
        if not _is_release(version, rocm):
            continue
        if suite == "experimental":
            yield from (["unstable", suite], ["testing", suite])
        else:
            yield [suite]


def _solve(
    archive: AptArchive, suites: list[str], spec: SdkSpec, extras: list[str]
) -> list[DebianPackage]:
    pins = [("*", f"release a={suites[0]}", 500)]
    if "experimental" in suites:
        pins += [
            (_ROCM_PACKAGES, f"version {spec.rocm}.*", 990),
            ("*", "release a=experimental", 1),
        ]
    pins.append(("*", "release c=main", -1))
    preferences = "\n".join(
        f"Package: {names}\nPin: {pin}\nPin-Priority: {priority}\n" for names, pin, priority in pins
    )
    essential = f"?narrow(?archive(^{suites[0]}$),?essential)"
    packages = archive.solve([essential, *TOOLS, *spec.packages, *extras], preferences)
    for package in packages:
        # In the middle of a migration, a library can still bring the previous runtime.
        if re.fullmatch(r"libamdhip64-(dev|\d+)", package.name) and not _is_release(
            package.version, spec.rocm
        ):
            raise StepFailedError(f"the packages would bring {package.name} {package.version}")
    return packages
