"""What `hipship audit --json` says of each file."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from hipship.audit.products import Product, needs_of
from hipship.binary.model import Artifact, Binary, Kernel
from hipship.rocm.architectures import sort_archs
from hipship.rocm.libraries import RocmNeeds, bounds

_KERNEL_KEYS = [field.name for field in fields(Kernel)]


def describe_file(artifact: Artifact, *, kernels: bool) -> dict[str, Any]:
    package, builds = artifact.package, Product((artifact,)).builds
    return {
        "path": str(artifact.path),
        "format": package.format,
        "name": package.name or None,
        "version": package.version or None,
        "size": artifact.size,
        "archs": sort_archs(arch for binary in artifact.binaries for arch in binary.archs),
        "rocm": _range([build.needs for build in builds]),
        "builds": [
            {"label": build.label, "archs": build.archs, "rocm": _range([build.needs])}
            for build in builds
            if build.label
        ],
        "binaries": [_describe_binary(binary, kernels) for binary in artifact.binaries],
    }


def _describe_binary(binary: Binary, kernels: bool) -> dict[str, Any]:
    described = {
        "path": binary.path,
        "kind": binary.kind,
        "size": binary.size,
        "archs": binary.archs,
        "bundles": len(binary.bundles),
        "forms": sorted(binary.forms),
        "code_object_versions": sorted(binary.code_object_versions),
        "kpack": list(binary.kpack.search_paths) if binary.kpack else [],
        "unreadable": list(binary.unread),
        "cuda_archs": sort_archs(arch for fatbin in binary.fatbins for arch in fatbin),
        "soname": binary.soname,
        "needs": list(binary.needs),
        "run_paths": list(binary.run_paths),
        "rocm": _range([needs_of([binary])]),
    }
    listed = [{key: getattr(each, key) for key in _KERNEL_KEYS} for each in binary.kernels]
    return described | {"kernels": listed} if kernels else described


def _range(alternatives: Sequence[RocmNeeds]) -> dict[str, str | None] | None:
    """None if it needs no ROCm, or one that can't exist."""
    releases = [release for each in alternatives if not each.is_any for release in each.releases()]
    return dict(zip(("min", "max"), bounds(releases), strict=True)) if releases else None
