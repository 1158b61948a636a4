"""The checks of `hipship audit`: GPU architectures, linked libraries and bundled libraries."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from hipship.audit import products
from hipship.audit.findings import AuditFinding, finding
from hipship.audit.products import CodeUnit, Product, RocmBuild, needs_of, units_of
from hipship.binary import kpack
from hipship.binary.model import Binary
from hipship.rocm.architectures import (
    SPIRV,
    gpus_of,
    is_expected_in,
    is_nvidia,
    processor_of,
    runs_on,
    sort_archs,
)
from hipship.rocm.libraries import (
    RELEASES,
    RocmNeeds,
    amd_soname,
    first_with_code_object,
    in_words,
    is_rocm_library,
    may_have,
    stem_of,
)
from hipship.util.findings import Severity

# Does a product hold the GPU code that it should?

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


# Does a product link and bundle what it should?

_RUNTIME = ("libamdhip64", "libhsa-runtime64")
_INSTALLED = re.compile(r"\$ORIGIN|\$\{ORIGIN\}|/+(usr|lib\w*|opt|nix/store|gnu/store)(/|$)")
_OF_A_BUILD = re.compile(
    r"/+(usr/src|opt/(conda|python|_internal|venv|hostedtoolcache|hipship))/"
    r"|/.*/(_?build|site-packages|dist-packages)(/|$)"
)


def leaked_run_paths(binaries: Iterable[Binary]) -> Iterator[tuple[str, AuditFinding]]:
    for binary in binaries:
        for directory in binary.run_paths:
            if _OF_A_BUILD.match(directory) or not _INSTALLED.match(directory):
                what = (
                    f"{directory}, a folder of the machine that built it"
                    if directory.startswith("/")
                    else f"{directory!r}, which starts at whatever the current folder is"
                )
                message = f"the run path of {binary.path} has {what}"
                yield directory, finding("run-path-leak", "warning", message, binary.path)


def check_sonames(product: Product, build: RocmBuild) -> Iterator[AuditFinding]:
    mixed = [each for each in build.binaries if each.needs and _is_mixed(needs_of([each]))]
    for binary in mixed:
        message = f"{binary.path} needs {_conflict([binary], with_paths=False)}"
        yield finding("rocm-mixed", "error", message, binary.path)
    if _is_mixed(build.needs):
        if not mixed:
            yield finding("rocm-mixed", "error", f"it needs {_conflict(build.binaries)}")
        return
    named = build.label or product.tag
    versions = {version for each in build.binaries for version in each.code_object_versions}
    telling = [f"code object v{each}" for each in sorted(versions) if first_with_code_object(each)]
    evidence = ", ".join([*sorted(build.needs.sonames), *telling])
    for claim in {named, product.tag if len(product.builds) == 1 else None} - {None}:
        if not any(map(build.needs.fit, _releases_called(str(claim)))):
            whose = "its version" if claim == product.tag else "the path of its binaries"
            message = (
                f"{whose} says ROCm {claim}, but by {evidence} "
                f"it is for ROCm {in_words(build.needs.releases())}"
            )
            yield finding("version-tag-mismatch", "error", message)
            return
    candidates = _releases_called(named) if named else RELEASES
    is_amds = any(build.needs.fit(release, only_amds=True) for release in candidates)
    is_declared = product.package.format in ("deb", "rpm") or "debian" in product.package.version
    if not (is_amds or is_declared):
        release = next(filter(build.needs.fit, candidates), candidates[0])
        message = "; ".join(
            f"{soname} is Debian's for ROCm {release}, where AMD has {amd_soname(soname, release)}"
            for soname in sorted(build.needs.sonames)
            if not may_have(release, soname, only_amds=True)
        )
        yield from [finding("soname-not-amds", "warning", message)] if message else ()


def _releases_called(version: str) -> list[str]:
    of_major = [release for release in RELEASES if release.startswith(f"{version}.")]
    return of_major or [version]


def _is_mixed(needs: RocmNeeds) -> bool:
    of_one_name = {stem_of(soname) for soname in needs.sonames if ".so." in soname}
    has_two = len(of_one_name) < sum(".so." in soname for soname in needs.sonames)
    return len(needs.sonames) > 1 and (has_two or not RocmNeeds.of(needs.sonames).releases())


def _conflict(binaries: Sequence[Binary], *, with_paths: bool = True) -> str:
    users = {soname: each.path for each in binaries for soname in each.needs}
    spans = {
        name: in_words(RocmNeeds.of([name]).releases()) for name in users if is_rocm_library(name)
    }
    one_each = {span: name for name, span in sorted(spans.items(), reverse=True) if span != "any"}
    return " and ".join(
        f"{name} (ROCm {span}{f', for {users[name]}' if with_paths else ''})"
        for span, name in sorted(one_each.items())
    )


def check_bundled(
    product: Product, build: RocmBuild, expected: Sequence[str]
) -> Iterator[AuditFinding]:
    if product.package.format == "file":
        return
    own = [each for each in build.binaries if not is_rocm_library(each.name)]
    copies = [each for each in build.binaries if is_rocm_library(each.name) and each.is_library]
    # ROCm's own packages hold its runtime, and bundle nothing.
    if product.package.format == "wheel" or needs_of(own).sonames:
        for binary in (each for each in copies if stem_of(each.name) in _RUNTIME):
            message = f"{binary.path} is a copy of ROCm's runtime, and a process can have only one"
            yield finding("rocm-bundled", "warning", message, binary.path)
    yield from check_kernel_files(build.binaries, product.files, expected)


def check_kernel_files(
    binaries: Sequence[Binary], files: Sequence[str], expected: Sequence[str]
) -> Iterator[AuditFinding]:
    """For the expected architectures, else the other binaries', else the library's own."""
    own = [each for each in binaries if not is_rocm_library(each.name)]
    built = [arch for each in own if not products.is_kernel_file(each.path) for arch in each.archs]
    for library in (each for each in binaries if products.loads_kernel_files(each.name)):
        shipped = products.shipped_archs(library.name, files)
        targets = expected or built or library.archs
        gpus = sort_archs(gpu for arch in targets if arch != SPIRV for gpu in gpus_of(arch))
        lacking = [gpu for gpu in gpus if not any(runs_on(code, gpu) for code in shipped)]
        if library.is_library and (lacking or not shipped):
            is_fatal = stem_of(library.name) == "librocblas" and (expected or built)
            severity: Severity = "error" if is_fatal else "warning"
            message = (
                f"{library.path} has no kernel files for {' '.join(lacking) or 'any GPU'}, "
                f"where {products.consequence(library.name)}"
            )
            yield finding("kernel-files-missing", severity, message, library.path)


# `hipship audit`: what anyone's binaries say, held against themselves and what is expected.


def audit(product: Product, expected: Sequence[str] = ()) -> list[AuditFinding]:
    # The builds share the binaries that belong to none.
    found = dict.fromkeys(() if product.package.is_source else _check(product, expected))
    return [replace(each, file=str(product.file_with(each.path))) for each in found]


def _check(product: Product, expected: Sequence[str]) -> Iterator[AuditFinding]:
    yield from check_readable(product.binaries, "error" if expected else "warning")
    for build in product.builds:
        yield from check_archs(product, build, expected)
        yield from check_sonames(product, build)
        yield from check_bundled(product, build, [arch for arch in expected if not is_nvidia(arch)])
    yield from (found for _, found in leaked_run_paths(product.binaries))
