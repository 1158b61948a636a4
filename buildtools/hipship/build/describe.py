"""What an artifact's manifest and SBOM say."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path

import hipship
from hipship.artifacts import manifest
from hipship.artifacts.sbom import make_sbom
from hipship.binary.model import Artifact, Binary
from hipship.build.cell import BuildCell, Cell
from hipship.rocm.architectures import sort_archs
from hipship.rocm.libraries import differences_from_amd
from hipship.util.documents import write_document
from hipship.util.downloads import PinnedFile
from hipship.util.files import sha256_of, write_text


def record(cell: Cell, artifact: Artifact, directory: Path) -> None:
    """Moves a proven artifact into `folder`, and writes its records beside it."""
    described = describe(cell, artifact)
    write_records(artifact.path.rename(directory / artifact.path.name), described)


def write_records(artifact: Path, described: manifest.Manifest) -> None:
    write_text(manifest.sbom_of(artifact), json.dumps(make_sbom(described), indent=1) + "\n")
    write_document(manifest.manifest_of(artifact), described)


def describe(cell: Cell, artifact: Artifact) -> manifest.Manifest:
    file, sdk = artifact.path, _summary(cell)
    inputs = cell.inputs if isinstance(cell, BuildCell) else None
    return manifest.Manifest(
        hipship=hipship.__version__,
        package=cell.recipe.config.package.name,
        cell=cell.id,
        key=cell.key,
        format=cell.format_name,
        artifact=PinnedFile(path=file.name, size=file.stat().st_size, sha256=sha256_of(file)),
        source_sha256=cell.source.digest,
        source_date_epoch=cell.epoch,
        patches=[manifest.PatchRecord(name=each.name, sha256=each.sha256) for each in cell.patches],
        features=cell.features,
        archs=sort_archs(cell.archs),
        binaries=[_describe_binary(binary, sdk.rocm) for binary in artifact.binaries],
        sdk=sdk,
        sysroot=inputs.sysroot if inputs else [],
        python_packages=[*inputs.wheels.interpreter, *inputs.wheels.files] if inputs else [],
        untracked=cell.untracked if isinstance(cell, BuildCell) else [],
    )


def describe_merged(
    cell: Cell, artifact: Artifact, shares: Sequence[tuple[BuildCell, Collection[str]]]
) -> manifest.Manifest:
    """`shares` are the SDKs' cells, each with the members that are for it alone."""
    described = [(describe(share, artifact), files) for share, files in shares]
    parts = [
        manifest.SdkBuild.model_validate(dict(each, files=sorted(set(artifact.files) & set(files))))
        for each, files in described
    ]
    newest = described[-1][0]
    # Whether its sonames are AMD's depends on the ROCm that a binary is for.
    binaries = {binary.path: binary for binary in newest.binaries}
    binaries |= {b.path: b for each, files in described for b in each.binaries if b.path in files}
    merged = {
        "cell": cell.id,
        "key": cell.key,
        "format": cell.format_name,
        "patches": list(dict.fromkeys(patch for part in parts for patch in part.patches)),
        "features": cell.features,
        "archs": cell.archs,
        "binaries": list(binaries.values()),
        "sdk": manifest.SdkSummary(
            name=cell.format_name, provider="", rocm="", suites=[], packages=[]
        ),
        "sysroot": [],
        "python_packages": [],
        "parts": parts,
    }
    return newest.model_copy(update=merged)


def _summary(cell: Cell) -> manifest.SdkSummary:
    assert isinstance(cell, BuildCell)
    sdk = cell.sdk
    return manifest.SdkSummary(
        name=sdk.name,
        provider=sdk.provider,
        rocm=sdk.rocm,
        cuda=sdk.cuda,
        image=sdk.image,
        suites=sdk.suites,
        packages=sdk.packages,
    )


def _describe_binary(binary: Binary, rocm: str) -> manifest.BinaryRecord:
    differences = differences_from_amd(list(binary.needs), rocm) if rocm else {}
    is_unknown = not rocm or (bool(differences) and not any(differences.values()))
    return manifest.BinaryRecord(
        path=binary.path,
        archs=binary.archs,
        needs=list(binary.needs),
        is_library=binary.is_library,
        loads_on_amd_rocm=None if is_unknown else not differences,
        amd_sonames=differences,
    )
