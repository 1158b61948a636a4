"""Following each part of a build through all that it loads."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from hipship.audit import kernel_files
from hipship.audit.arch_checks import may_hold_code
from hipship.audit.model import Binary
from hipship.audit.products import Product, RocmBuild
from hipship.audit.units import CodeUnit, group_directories, pool_of, units_of
from hipship.doctor.parts import Component, Obstacle, named
from hipship.doctor.targets import Provided, RocmTarget, binary_at
from hipship.rocm.architectures import runs_on
from hipship.rocm.libraries import is_rocm_library, kernel_directory_of, stem_of
from hipship.rocm.ranges import first_with_code_object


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
        if not (root.is_library and kernel_files.loads_kernel_files(root.name)):
            return {}
        files, origin = self._product.files, self._origin_of(root)
        if origin:
            files = list(map(str, origin.glob(f"{kernel_directory_of(stem_of(root.name))}/**/*")))
        archs = kernel_files.shipped_archs(root.name, files) or (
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
        if not kernel_files.loads_kernel_files(library.name):
            return Provided()
        return Provided(kernel_archs=kernel_files.shipped_archs(library.name, self._product.files))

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
            text = f"{soname} has no kernel files for {gpu}, so {kernel_files.consequence(soname)}"
            yield Obstacle("kernel-files-missing", text, "" if is_fatal else _short(soname))


def _short(library: str) -> str:
    return stem_of(library).removeprefix("lib")
