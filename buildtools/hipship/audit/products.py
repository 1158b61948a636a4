"""Groups artifacts into the products that users install, and their GPU code into units."""

import glob
import posixpath
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from hipship.binary import kpack
from hipship.binary.model import Artifact, Binary, Depth, PackageInfo
from hipship.binary.reader import read_artifact, read_artifacts
from hipship.rocm.architectures import processor_of, runs_on, sort_archs
from hipship.rocm.libraries import RocmNeeds, bounds, is_rocm_library, kernel_directory_of, stem_of

# Artifacts that are installed together, and the builds for several ROCm versions in them.

ROCM_LABEL = re.compile(r"(?ai)rocm[-_]?(\d{1,3})(?:[._](\d{1,2}))?(?!\d)(?:\.\d+)*")
_WHEEL_DATA = re.compile(r"^[^/]+\.data/")
# What a shell's `dist/*` brings along.
_SIDE_FILES = (".json", ".dsc", ".changes", ".buildinfo", ".metadata", ".sha256", ".asc", ".log")


def rocm_named_in(text: str) -> str | None:
    """7.2 for rocm7.2, rocm-7.2.4 and rocm72; 7 for rocm7."""
    for major, minor in reversed(ROCM_LABEL.findall(text)):
        digits = 1 if major[0] > "3" else 2
        major, minor = (major, minor) if minor else (major[:digits], major[digits:])
        if int(major) >= 4:
            return f"{int(major)}.{int(minor)}" if minor else str(int(major))
    return None


def needs_of(binaries: Iterable[Binary]) -> RocmNeeds:
    listed = list(binaries)
    return RocmNeeds.of(
        (soname for binary in listed for soname in binary.needs),
        (version for binary in listed for version in binary.needed_versions),
        (version for binary in listed for version in binary.code_object_versions),
    )


@dataclass(frozen=True)
class RocmBuild:
    """The binaries that one process would use."""

    # The ROCm version in the paths of its own binaries, if there is one.
    label: str | None
    binaries: tuple[Binary, ...]

    @property
    def archs(self) -> list[str]:
        return sort_archs(arch for binary in self.binaries for arch in binary.archs)

    @cached_property
    def needs(self) -> RocmNeeds:
        return needs_of(self.binaries)


@dataclass(frozen=True)
class Product:
    """One artifact, the packages of one source package, or a wheel and its groups' wheels."""

    artifacts: tuple[Artifact, ...]

    @property
    def package(self) -> PackageInfo:
        return self.artifacts[0].package

    @property
    def name(self) -> str:
        others = len(self.artifacts) - 1
        return f"{self.artifacts[0].path}" + (f" and {others} more" if others else "")

    @property
    def tag(self) -> str | None:
        """The ROCm that it says it is for."""
        package, name = self.package, self.artifacts[0].path.name
        # Field by field: in demo_rocm-5.0.whl, 5.0 is the project's version.
        texts = {
            "wheel": [*name.split("-")[1:2], package.version, package.name],
            "file": [],
            "folder": [],
        }.get(package.format, [package.version, package.name] if package.name else [name])
        return next(filter(None, map(rocm_named_in, texts)), None)

    @cached_property
    def files(self) -> list[str]:
        return [file for artifact in self.artifacts for file in artifact.files]

    @cached_property
    def binaries(self) -> list[Binary]:
        return [binary for artifact in self.artifacts for binary in artifact.binaries]

    @cached_property
    def builds(self) -> list[RocmBuild]:
        labels = _labels(self.binaries)
        pairs = list(zip(self.binaries, labels, strict=True))
        return [
            RocmBuild(label, tuple(binary for binary, own in pairs if own in (None, label)))
            for label in sorted(set(filter(None, labels)), key=Version)
        ] or [RocmBuild(None, tuple(self.binaries))]

    @property
    def absent_parts(self) -> list[str]:
        present = {artifact.package.name for artifact in self.artifacts}
        return sorted({part for each in self.artifacts for part in each.package.parts} - present)

    def file_with(self, path: str) -> Path:
        holders = (each for each in self.artifacts if path in each.files)
        return next(holders, self.artifacts[0]).path


def _labels(binaries: Sequence[Binary]) -> list[str | None]:
    """From its path. Names that differ only in digits, such as lib/6/a.so, go by their sonames."""
    shapes = [re.sub(r"\d+", "", binary.path) for binary in binaries]
    majors = [_major_of(binary) for binary in binaries]
    by_shape: dict[str, set[str]] = {}
    for shape, major in zip(shapes, majors, strict=True):
        by_shape.setdefault(shape, set()).update(filter(None, [major]))
    return [
        rocm_named_in(_WHEEL_DATA.sub("", binary.path))
        or (major if len(by_shape[shape]) > 1 else None)
        for binary, shape, major in zip(binaries, shapes, majors, strict=True)
    ]


def _major_of(binary: Binary) -> str | None:
    releases = RocmNeeds.of(binary.needs, binary.needed_versions).releases() if binary.needs else []
    least = bounds(releases)[0] if releases else None
    return least and least.partition(".")[0]


def read_products(paths: Sequence[Path], depth: Depth) -> list[Product]:
    wanted = [path for path in paths if not (path.suffix in _SIDE_FILES and path.is_file())]
    groups: dict[object, list[Artifact]] = {}
    for path in dict.fromkeys(wanted or paths):
        for artifact in read_artifacts(path, depth):
            groups.setdefault(_family_of(artifact), []).append(artifact)
    for artifacts in groups.values():
        artifacts.sort(key=lambda each: each.package.name != each.package.source)
    return [Product(_with_kpacks(artifacts, depth)) for artifacts in groups.values()]


def _family_of(artifact: Artifact) -> object:
    package = artifact.package
    if not package.source or package.is_source:
        return artifact.path
    return (
        artifact.path.parent,
        package.format,
        package.source,
        package.version,
        flavour_of(artifact),
    )


def flavour_of(artifact: Artifact) -> str:
    """A wheel's build, Python and platform tags."""
    return "-".join(artifact.path.stem.split("-")[2:]) if artifact.package.format == "wheel" else ""


def _with_kpacks(artifacts: list[Artifact], depth: Depth) -> tuple[Artifact, ...]:
    """A binary's archives may be in a sister package, or on the disk around a loose file."""
    archives = [binary for each in artifacts for binary in each.binaries if binary.kpack_index]
    for artifact in (each for each in artifacts if each.package.format in ("file", "folder")):
        real = artifact.path.resolve()
        directory = real if real.is_dir() else real.parent
        patterns = {each for binary in artifact.binaries for each in kpack.patterns_of(binary)}
        for name in {name for each in patterns for name in glob.glob(each, root_dir=directory)}:
            if name.endswith(".kpack") and name not in artifact.files:
                found = read_artifact(directory / name, depth).binaries
                archives += [replace(archive, path=name) for archive in found]
    return tuple(
        replace(each, binaries=tuple(kpack.resolved(binary, archives) for binary in each.binaries))
        for each in artifacts
    )


# The sets of GPU code that should each serve every architecture.

_ARCH_IN_NAME = re.compile(
    r"gfx\d[0-9a-fxX]*((-\d)?-generic|-(all|d?c?gpu|igpu))?([-:_.](xnack|sramecc)[+-]?)*"
)


@dataclass(frozen=True)
class CodeUnit:
    """One binary, or files that stand in for each other, such as k_gfx90a.co and k_gfx942.co."""

    # A binary's path, or a pattern.
    path: str
    binaries: tuple[Binary, ...]
    bundles: tuple[frozenset[str], ...]
    is_pooled: bool = False

    @property
    def archs(self) -> list[str]:
        return sort_archs(arch for bundle in self.bundles for arch in bundle)

    @property
    def subject(self) -> str:
        return self.binaries[0].path if len(self.binaries) == 1 else self.path

    @property
    def names(self) -> str:
        return " ".join(binary.path for binary in self.binaries)

    def lacking(self, gpu: str) -> int:
        """How many bundles have nothing that the GPU can run."""
        return sum(not any(runs_on(code, gpu) for code in bundle) for bundle in self.bundles)

    def needs_xnack(self, gpu: str) -> bool:
        """GPUs start with it off."""
        return "xnack" not in gpu and not self.lacking(gpu) and bool(self.lacking(f"{gpu}:xnack-"))

    def describe(self, count: int) -> str:
        if self.is_pooled:
            return f"the files {self.path}" if len(self.binaries) > 1 else self.binaries[0].path
        return f"{count} of {len(self.bundles)} offload bundles in {self.path}"


def units_of(binaries: Iterable[Binary]) -> list[CodeUnit]:
    holders = [each for each in binaries if each.bundles and not is_kernel_file(each.path)]
    groups = group_directories(holders)
    units: list[CodeUnit] = []
    pools: dict[str, list[Binary]] = {}
    for binary in holders:
        if pattern := pool_of(binary, groups):
            pools.setdefault(pattern, []).append(binary)
        else:
            units.append(CodeUnit(binary.path, (binary,), binary.bundles))
    for pattern, members in pools.items():
        # What only some of a file's bundles have, it can't run.
        whole = (frozenset.intersection(*member.bundles) for member in members)
        units.append(CodeUnit(pattern, tuple(members), (frozenset[str]().union(*whole),), True))
    return units


def group_directories(binaries: Iterable[Binary]) -> set[str]:
    """Sister folders with copies of one file, each for other GPUs: cdna/k.so and rdna/k.so."""
    copies: dict[tuple[str, str], list[Binary]] = {}
    for binary in (each for each in binaries if each.bundles and "/" in each.path):
        directory, rest = _split(binary.path)
        copies.setdefault((posixpath.dirname(directory), rest), []).append(binary)
    directories: set[str] = set()
    for group in (each for each in copies.values() if len(each) > 1):
        processors = [name for each in group for name in {*map(processor_of, each.archs)}]
        if len(processors) == len(set(processors)):
            directories.update(_split(each.path)[0] for each in group)
    return directories


def pool_of(binary: Binary, groups: Collection[str]) -> str | None:
    directory, rest = _split(binary.path)
    if directory in groups:
        return posixpath.join(posixpath.dirname(directory), "*", rest)
    if _ARCH_IN_NAME.search(binary.path):
        return _ARCH_IN_NAME.sub("*", binary.path)
    is_for_one_gpu = len(set(map(processor_of, binary.archs))) == 1
    if binary.kind in ("code-object", "kpack") and is_for_one_gpu:
        return posixpath.join(posixpath.dirname(binary.path), "*")
    return None


def _split(path: str) -> tuple[str, str]:
    """The folder that could be a group's, and what follows: cdna and rocm7.2/k.so."""
    directory, name = posixpath.split(path)
    above, last = posixpath.split(directory)
    return (above, f"{last}/{name}") if above and last.startswith("rocm") else (directory, name)


# The kernel files that rocBLAS and hipBLASLt load at run time, known by their names.

_IN_KERNEL_DIRECTORY = re.compile(
    r"(^|/)((roc|hip)(blas|sparse)(lt)?/([^/]+/)?library/|Tensile[^/]*$)"
)
_MAIN_FILE = re.compile(
    r"(?:Kernels\.so-000-|TensileLibrary_(?:lazy_)?)(gfx[0-9a-f]+(?:(?:-\d+)?-generic)?)[^/]*$"
)


def is_kernel_file(path: str) -> bool:
    """Such a library has other kernels for each GPU, so that its files can't be compared."""
    return bool(_IN_KERNEL_DIRECTORY.search(path) or _MAIN_FILE.search(path))


def loads_kernel_files(library: str) -> bool:
    return is_rocm_library(library) and bool(kernel_directory_of(stem_of(library)))


def archs_named(files: Iterable[str]) -> list[str]:
    return sort_archs(found[1] for file in files if (found := _MAIN_FILE.search(file)))


def shipped_archs(library: str, files: Iterable[str]) -> list[str]:
    """Those that an artifact has this library's kernel files for."""
    directory = f"/{kernel_directory_of(stem_of(library))}/"
    return archs_named(file for file in files if directory in f"/{file}")


def consequence(library: str) -> str:
    is_fatal = stem_of(library) == "librocblas"
    return "it aborts the process at the first GEMM" if is_fatal else "its calls fail"
