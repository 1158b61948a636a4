"""Decides whether a file runs on a GPU with a ROCm, and if not, why."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from packaging.version import Version

from hipship.audit import products
from hipship.audit.checks import check_readable, may_hold_code
from hipship.audit.products import (
    CodeUnit,
    Product,
    RocmBuild,
    group_directories,
    pool_of,
    read_products,
    units_of,
)
from hipship.binary.model import Binary
from hipship.doctor.environment import check_variables
from hipship.doctor.findings import finding
from hipship.doctor.machine import MachineInfo
from hipship.doctor.targets import (
    QUICK,
    AmdRelease,
    AnyRocm,
    InstalledRocm,
    Provided,
    RocmTarget,
    ThisMachine,
    binary_at,
)
from hipship.rocm.architectures import runs_on
from hipship.rocm.detect import installations_at
from hipship.rocm.libraries import (
    first_with_code_object,
    is_rocm_library,
    kernel_directory_of,
    stem_of,
)
from hipship.sdk.provider import installed_roots
from hipship.util.cache import Cache
from hipship.util.errors import BadInputError
from hipship.util.findings import Finding, Severity

# The parts of a build that can work or fail by themselves, and what stands in their way.


@dataclass(frozen=True)
class Obstacle:
    code: str
    text: str
    # The library that is lost, if the part goes on without it. Empty if the whole part is.
    loses: str = ""


@dataclass
class Component:
    """A binary that no other links, with all that it loads. Or a set of code objects."""

    root: Binary
    name: str = ""
    uses_rocm: bool = False
    has_code: bool = False
    # It and the libraries that it loads, short of ROCm's.
    own: list[Binary] = field(default_factory=list)
    obstacles: list[Obstacle] = field(default_factory=list)
    doubts: list[Obstacle] = field(default_factory=list)

    @property
    def is_entry(self) -> bool:
        """What a user starts or imports. Any other root is a plugin, or a library for others."""
        return self.root.kind == "executable" or self.root.is_python_module

    @property
    def fails(self) -> bool:
        return any(not obstacle.loses for obstacle in self.obstacles)

    @property
    def loads(self) -> bool:
        return not any(obstacle.code.startswith("library-") for obstacle in self.obstacles)


def named(parts: list[Component]) -> list[Component]:
    """By what tells their files apart: `hip` for libx_hip_plugin.so beside libx_y_plugin.so."""
    stems = [part.root.name.removeprefix("lib").partition(".")[0] for part in parts]
    words = [re.split(r"(?<=[^_-])[_-]", stem) for stem in stems]
    common = set.intersection(*map(set, words)) if words else set()
    for part, own in zip(parts, words, strict=True):
        part.name = "_".join(word for word in own if word not in common) or part.root.name
    return parts


# Following each part of a build through all that it loads.


class Inspection:
    def __init__(
        self, product: Product, build: RocmBuild, target: RocmTarget, gpu: str | None
    ) -> None:
        self._product, self._build, self._target, self._gpu = product, build, target, gpu
        self._linked = [
            each for each in build.binaries if each.kind not in ("code-object", "kpack")
        ]
        self.works_on_the_host = False
        self._pools = {each.path: unit for unit in units_of(self._linked) for each in unit.binaries}
        self._by_soname: dict[str, list[Binary]] = {}
        for binary in self._linked:
            for name in filter(None, {binary.soname, binary.name}):
                self._by_soname.setdefault(name, []).append(binary)

    def lacking(self, unit: CodeUnit) -> int:
        taken = tuple(frozenset(filter(self._target.takes, bundle)) for bundle in unit.bundles)
        return replace(unit, bundles=taken).lacking(self._gpu) if self._gpu else 0

    def suits(self, unit: CodeUnit) -> bool:
        self._check_code(trial := Component(unit.binaries[0]), unit, "")
        return not trial.obstacles

    def parts(self) -> list[Component]:
        needed = {soname for binary in self._linked for soname in binary.needs}
        roots = [each for each in self._linked if not needed & {each.soname, each.name}]
        # Libraries may link each other in a circle.
        roots = roots or self._linked
        roots = [each for each in roots if not is_rocm_library(each.name)] or roots
        groups = group_directories(self._linked)
        copies: dict[str, list[Component]] = {}
        for root in roots:
            copies.setdefault(pool_of(root, groups) or root.path, []).append(self._examine(root))
        best = [min(each, key=lambda part: len(part.obstacles)) for each in copies.values()]
        parts = named([part for part in best if part.uses_rocm])
        self.works_on_the_host = any(part.is_entry and not part.uses_rocm for part in best)
        loose = [each for each in self._build.binaries if each.kind == "code-object"]
        for unit in units_of(loose if loose or self._linked else self._build.binaries):
            parts.append(Component(unit.binaries[0], unit.subject, uses_rocm=True, has_code=True))
            self._check_code(parts[-1], unit, "")
        return parts

    def _examine(self, root: Binary) -> Component:
        part, seen = Component(root), set()
        kernels = self._own_kernels(root)
        # A binary, its folder on this disk, whether the product holds it, and whether it is own.
        ahead = [(root, self._origin_of(root), True, True)]
        while ahead:
            binary, origin, is_inside, is_own = ahead.pop()
            part.own += [binary] if is_own else []
            part.uses_rocm |= may_hold_code(binary)
            part.has_code |= is_own and may_hold_code(binary)
            unit = CodeUnit(binary.path, (binary,), binary.bundles)
            self._check_code(part, unit, "" if is_own else _short(binary.name))
            for soname in binary.needs:
                part.uses_rocm |= is_rocm_library(soname)
                inside = self._provider(soname, binary) if is_inside else None
                provided = (
                    self._bundled(inside) if inside else self._outside(part, binary, soname, origin)
                )
                # A rocBLAS that links hipBLASLt does without it where it must.
                if provided.kernel_archs is not None and (is_own or "blaslt" not in soname):
                    kernels[provided.kernels_of or soname] = provided.kernel_archs
                stays_own = is_own and not is_rocm_library(soname)
                if soname not in seen and inside:
                    ahead.append((inside, self._origin_of(inside), True, stays_own))
                elif soname not in seen and provided.file and (found := binary_at(provided.file)):
                    ahead.append((found, provided.file.parent, False, stays_own))
                seen.add(soname)
        part.obstacles += self._without_kernels(kernels, part)
        return part

    def _own_kernels(self, root: Binary) -> dict[str, list[str]]:
        """If rocBLAS or hipBLASLt itself is judged: its files, else those of the ROCm."""
        if not (root.is_library and products.loads_kernel_files(root.name)):
            return {}
        files, origin = self._product.files, self._origin_of(root)
        if origin:
            files = list(map(str, origin.glob(f"{kernel_directory_of(stem_of(root.name))}/**/*")))
        archs = products.shipped_archs(root.name, files) or (
            self._target.provide(root.soname or root.name, root, origin).kernel_archs
        )
        return {} if archs is None else {root.name: archs}

    def _outside(self, part: Component, user: Binary, soname: str, origin: Path | None) -> Provided:
        provided, needs = self._target.provide(soname, user, origin), f"{user.name} needs {soname}"
        if provided.file and is_rocm_library(soname) and not binary_at(provided.file):
            provided = Provided(fault=f"but {provided.file} is cut short or corrupt")
        if provided.fault:
            part.obstacles.append(Obstacle("library-missing", f"{needs}, {provided.fault}"))
            return provided
        if provided.doubt:
            part.doubts.append(Obstacle("library-off-path", f"{needs}, {provided.doubt}"))
        for version in (version for library, version in user.needed_versions if library == soname):
            if not self._target.has_version(soname, provided, version):
                text = f"{needs} with {version}, which {provided.file or self._target.name} lacks"
                part.obstacles.append(Obstacle("library-too-old", text))
        return provided

    def _bundled(self, library: Binary) -> Provided:
        if not products.loads_kernel_files(library.name):
            return Provided()
        return Provided(kernel_archs=products.shipped_archs(library.name, self._product.files))

    def _provider(self, soname: str, user: Binary) -> Binary | None:
        """Of the copies for several groups of GPUs, the one beside it, else one for this GPU."""
        return min(
            self._by_soname.get(soname, ()),
            key=lambda each: (
                posixpath.dirname(each.path) != posixpath.dirname(user.path),
                self.lacking(CodeUnit(each.path, (each,), each.bundles)),
            ),
            default=None,
        )

    def _origin_of(self, binary: Binary) -> Path | None:
        place = self._product.artifacts[0].path.resolve()
        origins = {"file": place.parent, "folder": (place / binary.path).parent}
        return origins.get(self._product.package.format)

    def _check_code(self, part: Component, unit: CodeUnit, loses: str) -> None:
        if lacking := self.lacking(unit):
            is_whole = lacking == len(unit.bundles)
            unit = self._pools.get(unit.path, unit) if is_whole else unit
            where = unit.subject if is_whole else unit.describe(lacking)
            has = f", which has {' '.join(unit.archs)}" if is_whole else ""
            text = f"there is no code for {self._gpu} in {where}{has}"
            part.obstacles.append(Obstacle("arch-missing", text, loses))
        elif self._gpu and unit.needs_xnack(self._gpu):
            text = f"{unit.subject} runs on {self._gpu} only with xnack on, and it starts off"
            part.obstacles.append(Obstacle("arch-needs-xnack", text, loses))
        elif not loses:
            part.obstacles += self._too_new(unit)

    def _too_new(self, unit: CodeUnit) -> Iterator[Obstacle]:
        """Of files that stand in for each other, the oldest that suits the GPU counts."""
        suiting = (b for b in unit.binaries if not self.lacking(CodeUnit(b.path, (b,), b.bundles)))
        version = min((max(each.code_object_versions, default=0) for each in suiting), default=0)
        if (first := first_with_code_object(version)) and self._target.is_before(first):
            text = f"{unit.subject} has code objects of version {version}, which need ROCm {first}"
            yield Obstacle("code-too-new", text)

    def _without_kernels(
        self, kernels: dict[str, list[str]], part: Component
    ) -> Iterator[Obstacle]:
        gpu = self._gpu
        lacking = [
            soname
            for soname, archs in kernels.items()
            if gpu and not any(runs_on(code, gpu) for code in archs)
        ]
        called = {_short(soname) for binary in part.own for soname in binary.needs}
        calls_rocblas = bool(called & {"rocblas", "hipblas"})
        for soname in lacking:
            # hipBLASLt returns an error that a caller can go round. rocBLAS ends the process.
            is_rocblas = _short(soname) == "rocblas"
            is_fatal = calls_rocblas if is_rocblas else not (part.has_code or calls_rocblas)
            is_fatal |= soname == part.root.name
            text = f"{soname} has no kernel files for {gpu}, so {products.consequence(soname)}"
            yield Obstacle("kernel-files-missing", text, "" if is_fatal else _short(soname))


def _short(library: str) -> str:
    return stem_of(library).removeprefix("lib")


# Will this run on that GPU with that ROCm, and if not, why?

Answer = Literal["runs", "runs-without", "unknown", "fails"]
# From the best to the worst.
ANSWERS: tuple[Answer, ...] = ("runs", "runs-without", "unknown", "fails")
_OF_CODE = ("arch-missing", "arch-needs-xnack", "code-too-new")


@dataclass(frozen=True)
class Diagnosis:
    path: str
    arch: str | None
    rocm: str
    # Which of its builds for several ROCm versions was judged.
    build: str | None
    verdict: Answer
    reason: str | None = None
    # Each feature that is lost, and why.
    without: dict[str, str] = field(default_factory=dict)


def judge(product: Product, target: RocmTarget, gpu: str | None) -> tuple[Diagnosis, list[Finding]]:
    """With no GPU named, only its libraries are judged."""
    examined = [(each, Inspection(product, each, target, gpu)) for each in product.builds]
    build, examination, parts = min(
        ((build, examination, examination.parts()) for build, examination in examined),
        key=lambda each: _rank(each[0], each[2], product, target),
    )
    label = build.label if len(product.builds) > 1 else None
    doubts = _findings("warning", (doubt for part in parts for doubt in part.doubts))

    def ending(answer: Answer, causes: list[Obstacle]) -> tuple[Diagnosis, list[Finding]]:
        found = _findings("error", causes)
        reason = found[0].message + (f", and {len(found) - 1} more" if found[1:] else "")
        if parts and examination.works_on_the_host and answer == "fails":
            reason += "; what it does without a GPU is not affected"
        return Diagnosis(product.name, gpu, target.name, label, answer, reason), found

    own = [each for each in build.binaries if not is_rocm_library(each.name)] or build.binaries
    units = units_of(own)
    # A loose file's own libraries lie around it.
    hidden = list(_unseen([*own, *(each for part in parts for each in part.own)], product, gpu))
    entries = [part for part in parts if part.is_entry]
    if gpu and not target.knows(gpu):
        return ending(
            "fails", [Obstacle("gpu-unsupported", f"{target.name} doesn't support {gpu}")]
        )
    if (hosts := [each for part in parts for each in part.own]) and all(
        each.is_foreign for each in hosts
    ):
        return ending("fails", [Obstacle("other-cpu", f"{hosts[0].path} is not for x86-64")])
    if parts and all(part.fails for part in entries or parts):
        return ending("fails", [each for part in entries or parts for each in _fatal(part)])
    if hidden:
        return ending("unknown", hidden)
    if not parts:
        return ending("fails", [Obstacle("no-gpu-code", "nothing in it uses an AMD GPU")])
    # Plugins without code of their own may still work, but it was not built for this GPU.
    missing = [each for part in parts for each in _fatal(part) if each.code in _OF_CODE]
    if missing and not any(map(examination.suits, units)):
        return ending("fails", missing)
    lost = [(each.loses or part.name, each) for part in parts for each in _worst(part)]
    without = {name: obstacle.text for name, obstacle in reversed(lost)}
    answer: Answer = "runs-without" if without else "runs"
    verdict = Diagnosis(
        product.name, gpu, target.name, label, answer, None, dict(sorted(without.items()))
    )
    warnings = _findings("warning", (obstacle for _, obstacle in lost))
    return verdict, [*warnings, *doubts, *_check_age(build.label or product.tag, target)]


def _unseen(own: list[Binary], product: Product, gpu: str | None) -> Iterator[Obstacle]:
    texts = [each.message for each in check_readable(own, "error")]
    if product.absent_parts and not units_of(own):
        texts.append(f"its GPU code may be in {', '.join(product.absent_parts)}")
    elif gpu and not any(may_hold_code(each) or each.compiles_code for each in own):
        texts += [
            f"{each.path} loads GPU code that is in an array of its own, or elsewhere"
            for each in own
            if each.loads_code and not is_rocm_library(each.name)
        ]
    return (Obstacle("gpu-code-unreadable", text) for text in texts)


def _fatal(part: Component) -> list[Obstacle]:
    """What keeps it from loading comes before what keeps it from computing."""
    fatal = (obstacle for obstacle in part.obstacles if not obstacle.loses)
    return sorted(fatal, key=lambda obstacle: not obstacle.code.startswith("library-"))


def _worst(part: Component) -> list[Obstacle]:
    return _fatal(part) or part.obstacles


def _findings(severity: Severity, obstacles: Iterable[Obstacle]) -> list[Finding]:
    return list(dict.fromkeys(finding(each.code, severity, each.text) for each in obstacles))


def _rank(
    build: RocmBuild, parts: list[Component], product: Product, target: RocmTarget
) -> tuple[object, ...]:
    """As a loader of plugins chooses: one that loads, and the newest that is no newer than ROCm."""
    shared = set.intersection(*({each.path for each in other.binaries} for other in product.builds))
    own = [part for part in parts if part.root.path not in shared]
    loading = [part for part in own if part.loads]
    is_found = any(all(each.code != "library-off-path" for each in part.doubts) for part in loading)
    label = Version(build.label or "0")
    is_newer = bool(target.version) and label > Version(str(target.version))
    age = (label.major, label.minor) if is_newer else (-label.major, -label.minor)
    failing = 0 if target.version else sum(part.fails for part in own)
    return not loading, not is_found, failing, is_newer, age


def _check_age(built_for: str | None, target: RocmTarget) -> Iterator[Finding]:
    if built_for and target.version and Version(built_for) > Version(target.version):
        message = f"it was built for ROCm {built_for}, which is newer than {target.version}"
        yield finding("built-for-newer-rocm", "warning", message)


# `hipship doctor FILE`: which GPUs and which ROCm a file is judged against.


def target_named(rocm: str) -> RocmTarget:
    if version := re.fullmatch(r"(?ai)(?:rocm[- ]?|v)?(\d\d?)\.(\d\d?)(\.\d+)*", rocm.strip()):
        return AmdRelease(f"{int(version[1])}.{int(version[2])}")
    if rocm and os.path.isdir(directory := os.path.expanduser(rocm)):
        if found := installations_at(Path(directory)):
            return InstalledRocm(found[0])
        raise BadInputError(f"--rocm: {rocm} holds no ROCm")
    raise BadInputError(
        f"--rocm: {rocm!r} is neither a version such as 7.2 nor a folder",
        "For one of hipship's SDKs, use --sdk.",
    )


def sdk_named(cache: Cache, name: str) -> RocmTarget:
    if found := installed_roots(cache, name):
        return InstalledRocm(found[0].installation, f"the SDK {name}")
    raise BadInputError(
        f"--sdk: {name} is not installed, or is none of the debian provider's",
        "`hipship sdk list` shows the SDKs. For a local ROCm, give its folder to --rocm.",
    )


def consult(
    files: Sequence[Path],
    archs: Sequence[str],
    target: RocmTarget | None,
    machine: MachineInfo,
    cache: Cache,
) -> tuple[list[Diagnosis], list[Finding]]:
    """What is not named is this machine's."""
    products = [each for each in read_products(files, QUICK) if not each.package.is_source]
    products = [each for each in products if each.binaries] or products
    if not products:
        raise BadInputError(f"{files[0]} is a source package, and has nothing to run")
    is_here = not archs and not target
    findings = [*machine.findings(), *check_variables(machine)] if is_here else []
    if not (archs or is_here or machine.usable_archs):
        findings.append(finding("assumed", "note", "no GPU is named or here: only libraries count"))
    has_rocm = target or machine.installations or machine.runtimes or machine.python_runtimes
    if not (has_rocm or is_here):
        findings.append(
            finding("assumed", "note", "no ROCm is named or here: only GPU code counts")
        )
        target = AnyRocm()
    if isinstance(target, AmdRelease):
        message = f"{target.name} is judged by a table; --rocm DIR and --sdk NAME read real files"
        findings.append(finding("forecast", "note", message))
    gpus: Sequence[str | None] = archs or machine.usable_targets or [None]
    target, verdicts = target or ThisMachine(machine), []
    for product in products:
        for gpu in gpus:
            verdict, found = judge(product, target, gpu)
            if is_here and not gpu and verdict.verdict != "fails":
                reason = "this machine has no AMD GPU that programs can use"
                verdict = Diagnosis(
                    verdict.path, None, verdict.rocm, verdict.build, "fails", reason
                )
                found = [finding("no-gpu", "error", reason), *found]
            verdicts.append(verdict)
            findings += found
            if isinstance(target, AmdRelease):
                findings += _second_opinion(product, verdict, target.version, cache)
    return verdicts, list(dict.fromkeys(findings))


def _second_opinion(
    product: Product, amds: Diagnosis, version: str, cache: Cache
) -> Iterator[Finding]:
    """Elsewhere `--rocm 7.2` names an SDK, so say if that would give another answer."""
    for sdk in installed_roots(cache, version)[:1]:
        other, _ = judge(product, InstalledRocm(sdk.installation), amds.arch)
        if (other.verdict, other.without.keys()) != (amds.verdict, amds.without.keys()):
            lost = f" without {', '.join(other.without)}" if other.without else ""
            outcome = {"fails": "fails", "unknown": "may run"}.get(other.verdict, f"runs{lost}")
            where = f" on {amds.arch}" if amds.arch else ""
            message = f"with Debian's ROCm {version} it {outcome}{where}: see --sdk {version}"
            yield finding("forecast", "note", message)
