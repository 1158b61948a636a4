"""The artifacts under test, in sets that are installed together: one format's for one SDK."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from hipship.artifacts.manifest import BinaryRecord, PatchRecord, manifest_of, read_manifest
from hipship.binary.model import Binary
from hipship.build.cell import BuildResult
from hipship.config.cells import CellId
from hipship.config.loader import Recipe
from hipship.config.overrides import BuildSettings, modes_for, settings_for
from hipship.patches.patch import Patch
from hipship.plan.selection import Selection
from hipship.sdk.base import Sdk
from hipship.util.errors import HipshipError


@dataclass(frozen=True, eq=False)
class ArtifactSet:
    id: CellId
    files: Sequence[Path] = ()
    # Empty if no GPU code was found, which a project that compiles at run time need not have.
    archs: Sequence[str] = ()
    # The patches that are applied to the source that tests get.
    patches: Sequence[Patch] = ()
    # The libraries to load as a check: those that none of its other binaries loads.
    libraries: Sequence[str] = ()
    # The features that --with turned on and --without off, where that changed them.
    switched: Mapping[str, bool] = field(default_factory=dict)
    # Why there is nothing to test.
    error: HipshipError | None = None
    # For prebuilt artifacts: whether each has a manifest, and the patches that those name.
    has_manifests: bool = True
    patch_records: Sequence[PatchRecord] = ()

    def settings_in(self, sdk: Sdk, recipe: Recipe) -> BuildSettings:
        """Return the settings that choose its Python packages in the SDK where it is tested."""
        if not sdk.rocm and (spec := recipe.sdks.get(self.id.sdk)):
            return settings_for(recipe.config, self.id, spec.rocm, self.archs)
        return settings_for(recipe.config, replace(self.id, sdk=sdk.name), sdk.rocm, self.archs)


def artifact_sets_of(build: BuildResult, selection: Selection) -> list[ArtifactSet]:
    """Return a build's artifacts as one set. A merged cell has a set for each of its SDKs."""
    sets = []
    for part in build.parts or [build]:
        cell, cell_id = part.prepared, part.cell.id.sibling(build.cell.format_name)
        if build.error or not cell:
            sets.append(ArtifactSet(cell_id, error=build.error))
            continue
        files = list(filter(cell.format.is_installable, build.originals))
        manifests = [read_manifest(manifest_of(file)).by_sdk()[cell_id.sdk] for file in files]
        binaries = [binary for manifest in manifests for binary in manifest.binaries]
        switched = switched_features(selection, cell.id, cell.rocm, cell.archs, cell.sdk)
        libraries = outermost_libraries(binaries)
        sets.append(ArtifactSet(cell_id, files, cell.archs, cell.patches, libraries, switched))
    return sets


def switched_features(
    selection: Selection, cell: CellId, rocm: str, archs: Sequence[str], sdk: Sdk | None
) -> dict[str, bool]:
    """Return the features that a flag turned on or off, and that would be the other way without it.

    With no SDK to probe, a feature whose mode is `auto` counts as on.
    """
    config, switched = selection.recipe.config, {}
    usual_modes = modes_for(config, cell, rocm, archs)
    for name, mode in selection.flagged_modes.items():
        package = config.features[name].needs
        is_usually_on = usual_modes[name] != "off"
        if usual_modes[name] == "auto" and package and sdk:
            is_usually_on = not sdk.why_no_package(package)
        if is_usually_on != (mode == "on"):
            switched[name] = not is_usually_on
    return switched


def outermost_libraries(binaries: Sequence[BinaryRecord | Binary]) -> list[str]:
    """Return the paths of the libraries that none of the other binaries needs."""
    needed = {soname for binary in binaries for soname in binary.needs}
    return [
        binary.path
        for binary in binaries
        if binary.is_library and PurePosixPath(binary.path).name not in needed
    ]
