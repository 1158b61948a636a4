"""One cell, from source to proven artifacts and their manifests."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from hipship.audit.artifacts import Artifact
from hipship.audit.proof import Claim, prove
from hipship.base.errors import ProofError
from hipship.base.files import remove_tree
from hipship.base.listing import QUILT_STATE
from hipship.base.network import is_offline
from hipship.formats import environment
from hipship.formats.commands import explaining_network, run_commands
from hipship.formats.contents import read_installable
from hipship.formats.interface import SOURCE, WORKSPACE, BuildContext
from hipship.formats.kinds import APPLY_THEIR_PATCHES, format_of
from hipship.matrix.before_build import with_commands_as_patch
from hipship.matrix.cell import BuildCell
from hipship.matrix.describe import record
from hipship.matrix.host_inputs import trace_host_inputs, write_host_inputs
from hipship.matrix.install import installed
from hipship.patches.apply import apply_patches, apply_series
from hipship.patches.series import Series, open_series
from hipship.rocm.architectures import sort_archs
from hipship.sdk.sandbox import Mount, Sandbox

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
