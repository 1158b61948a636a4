"""Conan 2 packages, made by `conan create` in a Conan home of the build's own."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hipship.base.errors import BadInputError
from hipship.base.files import read_user_text, remove_tree
from hipship.formats import conan_install
from hipship.formats.carried import TOOLCHAIN, carried, without_settings
from hipship.formats.interface import WORKSPACE, BuildContext, FormatNeeds
from hipship.formats.kinds import CONAN_ARCHIVE
from hipship.patches.patch import Patch
from hipship.recipe.loader import Recipe
from hipship.sdk.installed import Sdk
from hipship.sdk.sandbox import Sandbox
from hipship.sdk.wheelhouse import with_wheels

if TYPE_CHECKING:
    from hipship.formats.staging import StagedPatches

_FILE, _PROFILE = "conanfile.py", "hipship.profile"
# In the throw-away view.
_TEST_DIRECTORY = "/var/lib/hipship-conan"


class Conan:
    def needs(self, recipe: Recipe) -> FormatNeeds:
        from hipship.formats import conan_recipe, staging

        for directory in staging.packaging_directories(recipe):
            if (directory / _FILE).is_file():
                data = directory / conan_recipe.DATA
                staging.require_one_series(data, conan_recipe.patch_names(data), recipe)
                packaging = staging.packaging_files(directory, (_FILE, data.name, "test_package"))
                return FormatNeeds(packaging=packaging, python=conan_install.REQUIRES)
        raise BadInputError(
            f"the conan format needs {recipe.directory / _FILE}",
            "Add that file, or build another format.",
        )

    def sandbox(self, build: BuildContext) -> Sandbox:
        cache, sdk = build.toolbox.cache, build.toolbox.sdk
        tools = with_wheels(without_settings(build.sandbox), cache, sdk, build.inputs.wheels)
        # Conan's build folders have random names, which ccache must not see.
        env = {"CONAN_HOME": f"{WORKSPACE}/conan-home", "CCACHE_BASEDIR": WORKSPACE}
        return tools.extended(env=env, cwd=WORKSPACE)

    def source_package(self, build: BuildContext, patches: Sequence[Patch]) -> list[Path]:
        from hipship.formats.staging import files_in
        from hipship.formats.tarballs import write_tarball

        top = f"{self._stage(build, patches)[0]}.conan-recipe"
        files = files_in(build.workspace / "conan")
        epoch = int(build.sandbox.env["SOURCE_DATE_EPOCH"])
        return [write_tarball(build.workspace / f"{top}.tar.gz", top, files, epoch)]

    def build(self, build: BuildContext) -> list[Path]:
        """The archive holds the recipe, the source and the patches too."""
        name, staged = self._stage(build, build.patches)
        sandbox = self.sandbox(build)
        sandbox.check("conan profile detect", ["conan", "profile", "detect"])
        sandbox.check(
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
            sandbox.log,
        )
        archive = f"{name}{CONAN_ARCHIVE}"
        save = ["conan", "cache", "save", f"{made['ref']}:*", "--no-source", f"--file={archive}"]
        sandbox.check("conan cache save", save)
        return [build.workspace / archive]

    def install(self, view: Sandbox, artifacts: Sequence[str]) -> Mapping[str, str]:
        return conan_install.install(view, artifacts, _TEST_DIRECTORY)

    def installed_path(self, sdk: Sdk, member: str) -> str:
        return f"{_TEST_DIRECTORY}/{conan_install.installed_name(member)}"

    def _stage(self, build: BuildContext, patches: Sequence[Patch]) -> tuple[str, "StagedPatches"]:
        """Lays the recipe over the source in `conan/recipe`, with a profile beside that."""
        from hipship.formats import conan_recipe, staging
        from hipship.patches.author.plain import CONAN
        from hipship.patches.snapshot import STATE_DIRECTORIES, FileEntry, read_entry
        from hipship.patches.transaction import write_changes

        directory, own = build.workspace / "conan", build.workspace / "packaging"
        staged = staging.stage(build.workspace / "source", patches, CONAN)
        assert build.inputs.packaging
        staging.copy_packaging(build.inputs.packaging, own)
        files = {
            f"recipe/{name}": read_entry(own / name) for name in build.inputs.packaging.entries
        }
        directory.mkdir()
        (build.workspace / "source").rename(directory / "recipe")
        for state in STATE_DIRECTORIES:
            remove_tree(directory / "recipe" / state)
        if build.packaging_version:
            text = conan_recipe.with_version(read_user_text(own / _FILE), build.packaging_version)
            files[f"recipe/{_FILE}"] = FileEntry(text.encode())
        write_changes(directory, files)
        rocm, settings = build.toolbox.sdk.rocm, carried(build)
        options = conan_recipe.options(rocm, build.features, settings)
        sandbox = self.sandbox(build)
        conan_install.hide_conanrc(sandbox, WORKSPACE)
        package, version = _inspect(sandbox, list(options))
        named = {f"patches/{name}": patch for name, patch in staged.flat_patches().items()}
        data = conan_recipe.conandata(own / conan_recipe.DATA, version, list(named))
        written = {
            **{f"recipe/{name}": patch.contents for name, patch in named.items()},
            f"recipe/{conan_recipe.DATA}": data.encode(),
            _PROFILE: conan_recipe.profile(package, rocm, build.features, settings).encode(),
            TOOLCHAIN: settings.toolchain.encode(),
        }
        write_changes(directory, {name: FileEntry(contents) for name, contents in written.items()})
        return f"{package}-{version}-rocm{rocm}", staged


def _inspect(sandbox: Sandbox, options: Sequence[str]) -> tuple[str, str]:
    """The package's name and version."""
    command = ["conan", "inspect", "conan/recipe", "--format=json"]
    found = json.loads(sandbox.read(f"reading {_FILE}", command))
    if not found.get("name") or not found.get("version"):
        raise BadInputError(f"{_FILE} must state a name and a version")
    if lacking := [name for name in options if name not in found["options_definitions"]]:
        raise BadInputError(
            f"{_FILE} lacks the options {', '.join(lacking)}, so its builds would share an id",
            'Declare rocm and gpu_targets as ["ANY"], and each feature as [True, False].',
        )
    return found["name"], str(found["version"])
