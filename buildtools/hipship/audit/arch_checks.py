"""Does a product hold the GPU code that it should?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from hipship.audit import kpack
from hipship.audit.findings import AuditFinding, finding
from hipship.audit.model import Binary
from hipship.audit.products import Product, RocmBuild
from hipship.audit.units import CodeUnit, units_of
from hipship.base.findings import Severity
from hipship.rocm.architectures import is_expected_in, is_nvidia, processor_of
from hipship.rocm.libraries import is_rocm_library

_CMAKES_DEFAULT = "gfx906"


def check_readable(binaries: Sequence[Binary], kpacks: Severity) -> Iterator[AuditFinding]:
    for binary in binaries:
        for form in binary.unread:
            yield finding("gpu-code-unreadable", "error", f"{binary.path} has {form}", binary.path)
        if binary.kpack and not binary.bundles:
            wanted = " or ".join(kpack.patterns_of(binary))
            message = f"the GPU code of {binary.path} is in {wanted}, which is absent or lacks it"
            yield finding("kpack-missing", kpacks, message, binary.path)


def may_hold_code(binary: Binary) -> bool:
    return bool(binary.bundles or binary.unread or binary.kpack)


def check_archs(
    product: Product, build: RocmBuild, expected: Sequence[str]
) -> Iterator[AuditFinding]:
    units = units_of(build.binaries)
    for_amd = [arch for arch in expected if not is_nvidia(arch)]
    if not any(map(may_hold_code, build.binaries)):
        yield from _without_code(product, build, for_amd)
    for unit in units:
        yield from _check_unit(unit, for_amd)
        for arch in for_amd:
            if lacking := unit.lacking(arch):
                message = f"{arch} is missing from {unit.describe(lacking)}"
                if _is_left_to_other_builds(arch, build, product):
                    message += f", as ROCm {build.label} can't build for it"
                    yield finding("arch-missing", "note", message, unit.subject)
                else:
                    yield finding("arch-missing", "error", message, unit.subject)
    if not units and any(binary.bundles for binary in build.binaries):
        for arch in for_amd:
            if CodeUnit("", (), (frozenset(build.archs),)).lacking(arch):
                yield finding("arch-missing", "error", f"{arch} is in none of its kernel files")
    yield from _check_nvidia(product.binaries, [arch for arch in expected if is_nvidia(arch)])


def _is_left_to_other_builds(arch: str, build: RocmBuild, product: Product) -> bool:
    able = [each for each in product.builds if each.label and is_expected_in(arch, each.label)]
    return bool(able) and "." in (build.label or "") and all(each is not build for each in able)


def _check_unit(unit: CodeUnit, expected: Sequence[str]) -> Iterator[AuditFinding]:
    processors = {*map(processor_of, unit.archs)}
    is_meant = _CMAKES_DEFAULT in {*map(processor_of, expected)} or _CMAKES_DEFAULT in unit.names
    if processors == {_CMAKES_DEFAULT} and not is_meant:
        message = f"{unit.subject} has code for gfx906 alone, which is what a build gets by default"
        yield finding("default-arch-only", "warning", message, unit.subject)
    for binary in unit.binaries:
        own = CodeUnit(binary.path, (binary,), binary.bundles)
        for arch in binary.archs:
            if (lacking := own.lacking(arch)) and not (arch in expected and unit.lacking(arch)):
                message = f"{arch} is missing from {own.describe(lacking)}"
                yield finding("arch-partial", "warning", message, binary.path)
    for arch in expected:
        if unit.needs_xnack(arch):
            message = f"{unit.subject} runs on {arch} only with xnack on, and by default it is off"
            yield finding("arch-needs-xnack", "warning", message, unit.subject)


def _without_code(
    product: Product, build: RocmBuild, expected: Sequence[str]
) -> Iterator[AuditFinding]:
    own = [binary for binary in build.binaries if not is_rocm_library(binary.name)]
    named = build.label or product.tag
    which = f"the build for ROCm {build.label}" if build.label else "it"
    parts = product.absent_parts
    loader = next((each for each in own if each.loads_code or each.compiles_code), None)
    lack = f"{which} has no GPU code" + (" that can be seen" if loader or parts else "")
    for arch in expected:
        yield finding("arch-missing", "error", f"{arch} is missing: {lack}")
    if parts:
        yield finding("no-gpu-code", "note", f"its GPU code may be in {', '.join(parts)}")
    elif loader:
        message = f"{lack}, but {loader.path} loads or compiles some as it runs"
        yield finding("no-gpu-code", "note", message)
    elif own and build.needs.sonames:
        message = f"{which} links {min(build.needs.sonames)}, and has no GPU code"
        yield finding("no-gpu-code", "warning", message)
    elif own and named:
        # A distro's package is often one of several.
        severity: Severity = "error" if product.package.format == "wheel" else "warning"
        message = f"it is named for ROCm {named}, but has no GPU code and links nothing of ROCm"
        yield finding("no-gpu-code", severity, message)


def _check_nvidia(binaries: Sequence[Binary], expected: Sequence[str]) -> Iterator[AuditFinding]:
    holders = (replace(each, bundles=each.fatbins) for each in binaries if each.fatbins)
    held = {arch for binary in holders for arch in binary.archs} if expected else set()
    for arch in (arch for arch in expected if arch not in held):
        yield finding("arch-missing", "error", f"{arch} is missing: no binary has code for it")
