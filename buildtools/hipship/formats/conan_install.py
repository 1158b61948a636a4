"""Installing a Conan archive as a consumer does, in a Conan home that nothing else uses."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from hipship.base.errors import BadInputError
from hipship.sdk.shell import Shell

REQUIRES = ("conan>=2.20,<3",)
# In an archive. All else there is the recipe, with the source.
_PACKAGE_DIRECTORY = re.compile(r"(?:b/)?[^/]+/p/")
_SET_BY_THE_SHELL = ("PWD", "OLDPWD", "SHLVL", "_", "script_folder")


def is_in_package(member: str) -> bool:
    return bool(_PACKAGE_DIRECTORY.match(member))


def installed_name(member: str) -> str:
    """Relative to the folder that `install` was given."""
    return _PACKAGE_DIRECTORY.sub("package/", member, count=1)


def hide_conanrc(shell: Shell, directory: str) -> None:
    """From a Conan that runs in `folder`: the nearest one above it would outrank CONAN_HOME."""
    shell.check("writing .conanrc", ["sh", "-c", 'mkdir -p "$0" && : > "$0/.conanrc"', directory])


def install(shell: Shell, archives: Sequence[str | Path], directory: str) -> dict[str, str]:
    """Returns the variables of the package's run environment."""
    hide_conanrc(shell, directory)
    conan = [
        "env",
        "-C",
        directory,
        f"CONAN_HOME={directory}/home",
        "python3",
        "-m",
        "conans.conan",
    ]
    for archive in archives:
        shell.check("conan cache restore", [*conan, "cache", "restore", archive])
    listed = json.loads(shell.read("conan list", [*conan, "list", "*#*:*", "--format=json"]))
    packages = [
        (reference, package_id, package["info"])
        for reference, recipe in listed["Local Cache"].items()
        for revision in recipe["revisions"].values()
        for package_id, package in revision.get("packages", {}).items()
    ]
    if len(packages) != 1:
        names = ", ".join(Path(archive).name for archive in archives)
        raise BadInputError(f"{names}: {len(packages)} Conan packages, and a cell tests one")
    ((reference, package_id, info),) = packages
    # The package's own, which need not be those of the SDK that it is tested in.
    choices = [
        f"--{kind}={reference}:{name}={value}"
        for kind in ("settings", "options")
        for name, value in info.get(kind, {}).items()
    ]
    shell.check("conan profile detect", [*conan, "profile", "detect"])
    shell.check(
        "conan install",
        [*conan, "install", f"--requires={reference}", "--no-remote", *choices, "-of", directory],
    )
    path = shell.read("conan cache path", [*conan, "cache", "path", f"{reference}:{package_id}"])
    shell.check("linking the package", ["ln", "-s", path.strip(), f"{directory}/package"])
    script = 'env=$(command -v env); unset PATH; . "$0" >&2 && "$env" -0'
    printed = shell.read(
        "conanrun.sh", ["env", "-i", "/bin/sh", "-c", script, f"{directory}/conanrun.sh"]
    )
    pairs = (line.partition("=") for line in printed.split("\0") if line)
    return {name: value for name, _, value in pairs if name not in _SET_BY_THE_SHELL}


def in_front_of(variables: Mapping[str, str], earlier: Mapping[str, str]) -> dict[str, str]:
    """Search paths keep what they held."""
    return {
        name: f"{value}:{earlier[name]}" if name.endswith("PATH") and earlier.get(name) else value
        for name, value in variables.items()
    }
