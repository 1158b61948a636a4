"""Artifacts for tests on this machine itself, which a test must leave as it found it."""

import re
from collections.abc import Sequence
from pathlib import Path

from hipship.formats import conan_install
from hipship.sdk import native
from hipship.sdk.native import Native


def with_artifacts(
    machine: Native, conan: Native, format_name: str, files: Sequence[Path], directory: Path
) -> Native:
    if format_name == "deb":
        return native.with_debs_unpacked(machine, files, directory)
    if format_name == "rpm":
        return native.with_rpms_unpacked(machine, files, directory)
    if format_name == "conan":
        variables = conan_install.install(conan, files, str(directory))
        return machine.extended(env=conan_install.in_front_of(variables, machine.environ))
    return native.with_wheels_installed(machine, files, directory)


def path_in(directory: Path, format_name: str, member: str) -> str:
    """Where `with_artifacts` puts a file of an artifact."""
    if format_name == "conan":
        return str(directory / conan_install.installed_name(member))
    member = re.sub(r"^[^/]+\.data/scripts/", "bin/", member)
    return str(directory / re.sub(r"^[^/]+\.data/\w+/", "", member))
