"""Does a product link and bundle what it should?"""

import re
from collections.abc import Iterable, Iterator, Sequence

from hipship.audit import kernel_files
from hipship.audit.findings import AuditFinding, finding
from hipship.audit.model import Binary
from hipship.audit.products import Product, RocmBuild, needs_of
from hipship.base.findings import Severity
from hipship.rocm.architectures import SPIRV, gpus_of, runs_on, sort_archs
from hipship.rocm.libraries import amd_soname, is_rocm_library, stem_of
from hipship.rocm.ranges import RELEASES, RocmNeeds, first_with_code_object, in_words, may_have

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
    built = [
        arch for each in own if not kernel_files.is_kernel_file(each.path) for arch in each.archs
    ]
    for library in (each for each in binaries if kernel_files.loads_kernel_files(each.name)):
        shipped = kernel_files.shipped_archs(library.name, files)
        targets = expected or built or library.archs
        gpus = sort_archs(gpu for arch in targets if arch != SPIRV for gpu in gpus_of(arch))
        lacking = [gpu for gpu in gpus if not any(runs_on(code, gpu) for code in shipped)]
        if library.is_library and (lacking or not shipped):
            is_fatal = stem_of(library.name) == "librocblas" and (expected or built)
            severity: Severity = "error" if is_fatal else "warning"
            message = (
                f"{library.path} has no kernel files for {' '.join(lacking) or 'any GPU'}, "
                f"where {kernel_files.consequence(library.name)}"
            )
            yield finding("kernel-files-missing", severity, message, library.path)
