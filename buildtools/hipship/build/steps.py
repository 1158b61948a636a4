"""The steps that build one cell, from its source to proven artifacts or a source package."""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from hipship.audit.proof import Claim, prove
from hipship.binary.model import Artifact
from hipship.build.cell import BuildCell
from hipship.build.describe import record
from hipship.build.install import installed
from hipship.compiler import environment
from hipship.formats.base import (
    APPLY_THEIR_PATCHES,
    SOURCE,
    WORKSPACE,
    BuildContext,
    explaining_network,
    format_of,
    run_commands,
)
from hipship.formats.rest import read_installable
from hipship.formats.source_package import files_in
from hipship.formats.wheel.host_inputs import trace_host_inputs, write_host_inputs
from hipship.patches.apply import apply_patches, apply_series, push_all
from hipship.patches.author.commits import rewritten
from hipship.patches.patch import make_patch
from hipship.patches.series import Series, open_series
from hipship.patches.snapshot import Snapshot
from hipship.patches.transaction import write_changes
from hipship.rocm.architectures import sort_archs
from hipship.runtime.base import Mount, Sandbox
from hipship.util import progress
from hipship.util.errors import ProofError
from hipship.util.files import copying, remove_tree, sha256_of
from hipship.util.settings import is_offline
from hipship.util.source_tree import QUILT_STATE

# The recipe's before-build commands, for the formats that build from a source package.

_NAME = "hipship-before-build.patch"
_HEADER = b"Description: What the recipe's before-build commands change\nForwarded: not-needed\n"


def with_commands_as_patch(build: BuildContext, run: Callable[[], None]) -> BuildContext:
    """They see the patched source, as for a wheel, and the source package gets what they did."""
    source, unpatched = build.workspace / "source", build.workspace / "unpatched"
    shutil.copytree(source, unpatched, symlinks=True)
    apply_patches(build.patches, source)
    before = (
        push_all(build.patches, Snapshot(unpatched))[-1].after
        if build.patches
        else Snapshot(unpatched)
    )
    hashes = _hashes(source)
    run()
    changed = {name for name, _ in hashes.items() ^ _hashes(source).items()}
    changes = {
        name: Snapshot(source).get(name) for name in sorted(changed) if "__pycache__" not in name
    }
    # No patch can hold a new binary file, and none of the series can touch one.
    added = {
        name: entry
        for name, entry in changes.items()
        if entry and b"\0" in entry.data and not before.get(name)
    }
    edits = {name: entry for name, entry in changes.items() if name not in added}
    earlier = {name: before.get(name) for name in edits}
    shutil.rmtree(source)
    unpatched.rename(source)
    write_changes(source, added)
    if not edits:
        return build
    patch = rewritten(make_patch(_NAME, b""), earlier, edits, _HEADER)
    return replace(build, patches=[*build.patches, patch])


def _hashes(directory: Path) -> dict[str, tuple[int, str]]:
    """Describe each file and link by its mode and hash, since all of them may not fit in memory."""
    return {
        name: (0, os.readlink(path))
        if path.is_symlink()
        else (path.stat().st_mode & 0o100, sha256_of(path))
        for name, path in files_in(directory).items()
    }


# One cell, from source to proven artifacts and their manifests.

# As ccache names it: ours, that of rpmbuild, or either of them or Conan's by a relative path.
_SOURCE_DIRECTORY = re.compile(
    rf"^({SOURCE}/|{WORKSPACE}/rpm/BUILD/([^/]+-build/)?[^/]+/|(\.\./)+(source/)?)"
)


def produce(cell: BuildCell, directory: Path, *, jobs: int, ccache: bool) -> list[str]:
    """Fills `folder`, or raises. Returns the files that were compiled rather than cached."""
    cache = cell.toolbox.cache
    log = cache.new_log(cell.log_name)
    with cache.scratch() as workspace:
        if cell.format_name in APPLY_THEIR_PATCHES:
            copy_unpatched(cell, workspace)
        else:
            cell.source.copy_to(workspace / "source")
            log.write_text(apply_patches(cell.patches, workspace / "source"), errors="replace")
            remove_tree(workspace / "source" / QUILT_STATE)
        build = prepare_build(cell, workspace, log, jobs=jobs, ccache=ccache)
        with explaining_network(build):
            build = before_build(cell, build)
            artifacts = list(map(read_installable, cell.format.build(build)))
        artifacts = list(map(_with_fatbins, artifacts)) if cell.sdk.cuda else artifacts
        prove_cell(cell, artifacts, log)
        for artifact in artifacts:
            inputs = trace_host_inputs(cell, build, artifact.path)
            record(cell, artifact, directory)
            write_host_inputs(directory / artifact.path.name, inputs)
        statistics = workspace / environment.CCACHE_STATISTICS
        text = statistics.read_text(errors="replace") if statistics.exists() else ""
    return [_SOURCE_DIRECTORY.sub("", file) for file in environment.compiled_files(text)]


def before_build(cell: BuildCell, build: BuildContext) -> BuildContext:
    if not (commands := cell.settings.before_build):
        return build
    is_recorded = cell.format_name in APPLY_THEIR_PATCHES
    sandbox = build.sandbox if is_recorded else cell.format.sandbox(build)
    run = partial(run_commands, sandbox.extended(cwd=build.project), "before-build", commands)
    if is_recorded:
        return with_commands_as_patch(build, run)
    run()
    return build


def copy_unpatched(cell: BuildCell, workspace: Path) -> None:
    """The source may have come from `dpkg-source -x`, with the series applied."""
    tree, directory = cell.source.copy_to(workspace / "source").directory, cell.recipe.patches
    apply_series(
        open_series(directory) if directory else Series(cell.recipe.directory, []), [], tree
    )


def prepare_build(
    cell: BuildCell, workspace: Path, log: Path | None, *, jobs: int, ccache: bool
) -> BuildContext:
    features = cell.recipe.config.features
    options = {features[name].option: enabled for name, enabled in cell.features.items()}
    archs, settings = sort_archs(cell.archs), cell.settings
    definitions = environment.cmake_definitions(cell.sdk, archs, options) | settings.definitions
    sandbox = Sandbox(
        cell.sdk.root,
        mounts=(Mount(workspace, WORKSPACE, writable=True),),
        env=environment.build_environment(definitions, jobs, cell.epoch)
        | ({} if cell.sdk.cuda else environment.architecture_environment(archs))
        | settings.environment,
        cwd=SOURCE,
        log=log,
        network=settings.network and not is_offline(),
    )
    if ccache and cell.sdk.has("ccache") and cell.sdk.has("python3"):
        shared = Mount(
            cell.toolbox.cache.directory("ccache"), environment.CCACHE_DIRECTORY, writable=True
        )
        sandbox = sandbox.extended(shared, env=environment.ccache_environment(cell.sdk, workspace))
    else:
        # For a project that finds ccache by itself.
        sandbox = sandbox.extended(env={"CCACHE_DISABLE": "1"})
    return BuildContext(
        cell.toolbox,
        cell.inputs,
        cell.features,
        definitions,
        jobs,
        workspace,
        sandbox,
        cell.recipe,
        settings,
        archs,
        cell.patches,
        cell.version,
        cell.source.untracked,
    )


def _with_fatbins(artifact: Artifact) -> Artifact:
    """They are to NVIDIA's GPUs what bundles are to AMD's."""
    binaries = tuple(replace(each, bundles=each.fatbins) for each in artifact.binaries)
    return replace(artifact, binaries=binaries)


def prove_cell(cell: BuildCell, artifacts: Sequence[Artifact], log: Path) -> None:
    def succeeds(command: str) -> bool:
        files = [artifact.path for artifact in artifacts if format_of(artifact.path)]
        with installed(cell.toolbox, cell.recipe, cell.facts, files, log) as view:
            return view.run(["sh", "-c", command]).ok

    features, waivers = cell.recipe.config.features, cell.recipe.config.audit.waive
    claim = Claim(cell.archs, cell.features, features, cell.sdk.installation, succeeds, waivers)
    if findings := prove(artifacts, claim):
        raise ProofError(findings, log)


# A cell's source package.


def export_source(cell: BuildCell, directory: Path) -> list[Path]:
    """Nothing is compiled. The files go to `folder` together, or not at all."""
    cache = cell.toolbox.cache
    with (
        progress.step(f"make the source package of {cell.id}"),
        cache.lock(f"source-{cell.key}"),
        cache.scratch() as workspace,
    ):
        copy_unpatched(cell, workspace)
        log = cache.new_log(f"{cell.log_name}-source")
        build = prepare_build(cell, workspace, log, jobs=1, ccache=False)
        if cell.format_name in APPLY_THEIR_PATCHES:
            build = before_build(cell, build)
        targets = {
            file: directory / file.name for file in cell.format.source_package(build, build.patches)
        }
        directory.mkdir(parents=True, exist_ok=True)
        # If the output lies in the source, these keep it out of the next build.
        (directory / "CACHEDIR.TAG").touch()
        (directory / ".gitignore").write_text("*\n")
        with copying(targets):
            return list(targets.values())
