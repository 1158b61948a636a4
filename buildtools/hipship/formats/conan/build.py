"""Builds and installs Conan 2 packages, each time in a Conan home that nothing else uses."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hipship.binary.model import Artifact
from hipship.config.loader import Recipe
from hipship.formats.base import BuildContext, Format, FormatNeeds, InstallContext, Installed
from hipship.formats.source_package import (
    TOOLCHAIN,
    EmbeddedSettings,
    StagedPatches,
    carried,
    copy_packaging,
    feature_variable,
    files_in,
    identifier,
    packaging_directories,
    packaging_files,
    require_one_series,
    stage,
    without_settings,
    write_tarball,
)
from hipship.patches.plain import CONAN
from hipship.patches.snapshot import STATE_DIRECTORIES, FileEntry, read_entry
from hipship.patches.transaction import write_changes
from hipship.python_env.packages import with_wheels
from hipship.runtime.base import Runtime
from hipship.util.errors import BadInputError
from hipship.util.files import read_user_text, remove_tree

# What hipship writes beside a conanfile: the series in conandata.yml, and a profile.

DATA = "conandata.yml"


def read_conandata(file: Path) -> dict[str, Any]:
    if not file.exists():
        return {}
    import yaml

    try:
        data = yaml.safe_load(read_user_text(file)) or {}
    except yaml.YAMLError as error:
        raise BadInputError(f"{file}: {' '.join(str(error).split())}") from error
    if not isinstance(data, dict):
        raise BadInputError(f"{file} must hold keys, such as `patches`")
    return data


def patch_names(file: Path) -> list[str]:
    """Of all versions."""
    patches = read_conandata(file).get("patches") or []
    try:
        lists = patches.values() if isinstance(patches, dict) else [patches]
        return [str(each["patch_file"]) for listed in lists for each in listed or ()]
    except (KeyError, TypeError) as error:
        raise BadInputError(
            f"{file}: each of `patches` must have a patch_file", "Put it in the recipe's series."
        ) from error


def conandata(file: Path, version: str, patch_files: list[str]) -> str:
    import yaml

    listed = [{"patch_file": name} for name in patch_files]
    return yaml.safe_dump(read_conandata(file) | {"patches": {version: listed}}, sort_keys=False)


def with_version(conanfile: str, version: str) -> str:
    """Make the conanfile's recipe have this version, even if set_version() would ask git."""
    stated = re.compile(r"""(?m)^([ \t]+version *= *)(["']).*\2[ \t]*$""")
    if len(stated.findall(conanfile)) == 1 and "def set_version" not in conanfile:
        return stated.sub(rf'\g<1>"{version}"', conanfile)
    classes = re.findall(r"(?m)^class (\w+)\(.*ConanFile", conanfile)
    if not classes:
        raise BadInputError("conanfile.py has no class that derives from ConanFile")
    return (
        f"{conanfile}\n\n# Written by hipship: the project's version.\n"
        f'{classes[-1]}.version = "{version}"\n{classes[-1]}.set_version = lambda self: None\n'
    )


def conan_options(
    rocm: str, features: Mapping[str, bool], settings: EmbeddedSettings
) -> dict[str, str]:
    """They are all part of the package id."""
    switches = {identifier(name): str(enabled) for name, enabled in features.items()}
    return {"rocm": rocm, "gpu_targets": settings.archs, **switches}


def profile(
    package: str, rocm: str, features: Mapping[str, bool], settings: EmbeddedSettings
) -> str:
    variables = {
        "HIPSHIP_SOURCE": settings.source,
        "GPU_TARGETS": settings.archs,
        **{name: settings.archs.replace(";", at) for name, at in settings.arch_variables.items()},
        **{feature_variable(name): "ON" if on else "OFF" for name, on in features.items()},
        **settings.variables,
    }
    lines = [
        f"# Written by hipship: the settings of the build for ROCm {rocm}.",
        "include(default)",
        "[options]",
        *(
            f"{package}/*:{name}={value}"
            for name, value in conan_options(rocm, features, settings).items()
        ),
        "[conf]",
        f'tools.cmake.cmaketoolchain:user_toolchain+=["{{{{profile_dir}}}}/{TOOLCHAIN}"]',
        "[buildenv]",
        *(f"{name}={_text(value, settings.source)}" for name, value in variables.items()),
    ]
    return "".join(f"{line}\n" for line in lines)


def _text(value: str, source: str) -> str:
    """A profile is a Jinja template, and Conan puts a value between a shell's double quotes."""
    text = re.sub(r"([\\$`])", r"\\\1", value).replace("{", "{{ '{' }}")
    text = text.replace(source, "{{profile_dir}}/recipe")
    # An empty substitution splits what Conan would take for a comment or an operator, and
    # shields the blanks that it would strip.
    return re.sub(r"(?<= )(?=#)|(?<=\+)(?==)|(?<==)(?=[+!])|^(?=[+!(\s])|(?<=\s)$", "$()", text)


# Installing a Conan archive as a consumer does, in a Conan home that nothing else uses.

REQUIRES = ("conan>=2.20,<3",)
# In an archive. All else there is the recipe, with the source.
_PACKAGE_DIRECTORY = re.compile(r"(?:b/)?[^/]+/p/")
_SET_BY_THE_SHELL = ("PWD", "OLDPWD", "SHLVL", "_", "script_folder")


def is_in_package(member: str) -> bool:
    return bool(_PACKAGE_DIRECTORY.match(member))


def installed_name(member: str) -> str:
    """Relative to the folder that `install` was given."""
    return _PACKAGE_DIRECTORY.sub("package/", member, count=1)


def hide_conanrc(shell: Runtime, directory: str) -> None:
    """From a Conan that runs in `folder`: the nearest one above it would outrank CONAN_HOME."""
    shell.check("writing .conanrc", ["sh", "-c", 'mkdir -p "$0" && : > "$0/.conanrc"', directory])


def install(shell: Runtime, archives: Sequence[str | Path], directory: str) -> dict[str, str]:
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


# Conan 2 packages, made by `conan create` in a Conan home of the build's own.


_FILE, _PROFILE = "conanfile.py", "hipship.profile"
_ARCHIVE = ".conan.tgz"


class Conan(Format):
    suffixes = (_ARCHIVE,)
    applies_patches = True
    ships_source = True
    # Conan builds in a directory of a random name, and dates its archives.
    why_not_reproducible = "Conan archives differ from build to build by design"
    install_requires = REQUIRES

    def needs(self, recipe: Recipe) -> FormatNeeds:

        for directory in packaging_directories(recipe):
            if (directory / _FILE).is_file():
                data = directory / DATA
                require_one_series(data, patch_names(data), recipe)
                packaging = packaging_files(directory, (_FILE, data.name, "test_package"))
                return FormatNeeds(packaging=packaging, python=REQUIRES)
        raise BadInputError(
            f"the conan format needs {recipe.directory / _FILE}",
            "Add that file, or build another format.",
        )

    def runtime(self, build: BuildContext) -> Runtime:
        tools = with_wheels(without_settings(build.runtime), build.sdk, build.inputs.wheels)
        # Conan's build folders have random names, which ccache must not see.
        env = {"CONAN_HOME": build.inside("conan-home"), "CCACHE_BASEDIR": build.inside()}
        return tools.extended(env=env, cwd=build.inside())

    def source_package(self, build: BuildContext) -> list[Path]:

        top = f"{self._stage(build)[0]}.conan-recipe"
        files = files_in(build.workspace / "conan")
        epoch = build.epoch
        return [write_tarball(build.workspace / f"{top}.tar.gz", top, files, epoch)]

    def build(self, build: BuildContext) -> list[Path]:
        """The archive holds the recipe, the source and the patches too."""
        name, staged = self._stage(build)
        runtime = self.runtime(build)
        runtime.check("conan profile detect", ["conan", "profile", "detect"])
        runtime.check(
            "the build",
            [
                *("conan", "create", "conan/recipe", "--no-remote", f"--profile=conan/{_PROFILE}"),
                *(f"--conf=tools.build:jobs={build.jobs}", "--format=json", "--out-file=made.json"),
            ],
        )
        nodes = json.loads((build.workspace / "made.json").read_text())["graph"]["nodes"].values()
        made = next(node for node in nodes if node["binary"] == "Build")
        source = made["source_folder"].partition("/conan-home/")[2]
        staged.require_applied(
            build.workspace / "conan-home" / source,
            _FILE,
            "Call export_conandata_patches() and apply_conandata_patches() there.",
            runtime.log,
        )
        archive = f"{name}{_ARCHIVE}"
        save = ["conan", "cache", "save", f"{made['ref']}:*", "--no-source", f"--file={archive}"]
        runtime.check("conan cache save", save)
        return [build.workspace / archive]

    def install(self, target: InstallContext) -> Installed:
        runtime, directory = target.runtime, target.directory
        for name, value in install(target.tools, target.artifacts, directory).items():
            if name.endswith("PATH"):
                runtime = runtime.searching(name, value)
            else:
                runtime = runtime.extended(env={name: value})
        return Installed(runtime, lambda member: f"{directory}/{installed_name(member)}")

    def read(self, file: Path) -> Artifact:
        """Read the package in an archive, without the recipe and the source beside it."""
        artifact = super().read(file)
        return replace(
            artifact,
            files=tuple(filter(is_in_package, artifact.files)),
            binaries=tuple(binary for binary in artifact.binaries if is_in_package(binary.path)),
        )

    def _stage(self, build: BuildContext) -> tuple[str, "StagedPatches"]:
        """Lays the recipe over the source in `conan/recipe`, with a profile beside that."""

        directory, own = build.workspace / "conan", build.workspace / "packaging"
        staged = stage(build.workspace / "source", build.patches, CONAN)
        assert build.inputs.packaging
        copy_packaging(build.inputs.packaging, own)
        files = {
            f"recipe/{name}": read_entry(own / name) for name in build.inputs.packaging.entries
        }
        directory.mkdir()
        (build.workspace / "source").rename(directory / "recipe")
        for state in STATE_DIRECTORIES:
            remove_tree(directory / "recipe" / state)
        if build.packaging_version:
            text = with_version(read_user_text(own / _FILE), build.packaging_version)
            files[f"recipe/{_FILE}"] = FileEntry(text.encode())
        write_changes(directory, files)
        rocm, settings = build.sdk.rocm, carried(build)
        options = conan_options(rocm, build.features, settings)
        runtime = self.runtime(build)
        hide_conanrc(runtime, build.inside())
        package, version = _inspect(runtime, list(options))
        named = {f"patches/{name}": patch for name, patch in staged.flat_patches().items()}
        data = conandata(own / DATA, version, list(named))
        written = {
            **{f"recipe/{name}": patch.contents for name, patch in named.items()},
            f"recipe/{DATA}": data.encode(),
            _PROFILE: profile(package, rocm, build.features, settings).encode(),
            TOOLCHAIN: settings.toolchain.encode(),
        }
        write_changes(directory, {name: FileEntry(contents) for name, contents in written.items()})
        return f"{package}-{version}-rocm{rocm}", staged


def _inspect(runtime: Runtime, options: Sequence[str]) -> tuple[str, str]:
    """The package's name and version."""
    command = ["conan", "inspect", "conan/recipe", "--format=json"]
    found = json.loads(runtime.read(f"reading {_FILE}", command))
    if not found.get("name") or not found.get("version"):
        raise BadInputError(f"{_FILE} must state a name and a version")
    if lacking := [name for name in options if name not in found["options_definitions"]]:
        raise BadInputError(
            f"{_FILE} lacks the options {', '.join(lacking)}, so its builds would share an id",
            'Declare rocm and gpu_targets as ["ANY"], and each feature as [True, False].',
        )
    return found["name"], str(found["version"])
