"""The formats by name."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hipship.binary.model import Artifact
from hipship.binary.reader import read_artifact
from hipship.formats.base import Format, format_of
from hipship.formats.conan import build as conan_install
from hipship.formats.conan.build import Conan, is_in_package
from hipship.formats.deb.build import Deb
from hipship.formats.rpm.build import Rpm
from hipship.formats.wheel.build import Wheel
from hipship.formats.wheel.sdist import Sdist
from hipship.runtime import host
from hipship.runtime.host import Native

# The formats by name.

FORMAT_BY_NAME: dict[str, Format] = {
    "wheel": Wheel(),
    "deb": Deb(),
    "rpm": Rpm(),
    "conan": Conan(),
    "sdist": Sdist(),
    # It is made of wheel cells, and installed like any wheel.
    "universal": Wheel(),
}


# What a user gets of an artifact, as opposed to the source that may come with it.


def read_installable(file: Path) -> Artifact:
    """A source file must not pass for the proof of a feature, nor a test's fixture for GPU code."""
    if not format_of(file):
        return Artifact(file, (), ())
    artifact = read_artifact(file)
    if format_of(file) != "conan":
        return artifact
    return replace(
        artifact,
        files=tuple(filter(is_in_package, artifact.files)),
        binaries=tuple(binary for binary in artifact.binaries if is_in_package(binary.path)),
    )


# Artifacts for tests on this machine itself, which a test must leave as it found it.


def with_artifacts(
    machine: Native, conan: Native, format_name: str, files: Sequence[Path], directory: Path
) -> Native:
    if format_name == "deb":
        return host.with_debs_unpacked(machine, files, directory)
    if format_name == "rpm":
        return host.with_rpms_unpacked(machine, files, directory)
    if format_name == "conan":
        variables = conan_install.install(conan, files, str(directory))
        return machine.extended(env=conan_install.in_front_of(variables, machine.environ))
    return host.with_wheels_installed(machine, files, directory)


def path_in(directory: Path, format_name: str, member: str) -> str:
    """Where `with_artifacts` puts a file of an artifact."""
    if format_name == "conan":
        return str(directory / conan_install.installed_name(member))
    member = re.sub(r"^[^/]+\.data/scripts/", "bin/", member)
    return str(directory / re.sub(r"^[^/]+\.data/\w+/", "", member))
