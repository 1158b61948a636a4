"""Reads a ROCm that is installed under a prefix, without running or loading any of it."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hipship.binary import kpack
from hipship.binary.elf import Elf, soname_of
from hipship.binary.model import FormatError, KpackReference
from hipship.binary.streams import Region
from hipship.rocm.architectures import processor_of, runs_on, sort_archs
from hipship.rocm.libraries import is_rocm_library, kernel_directory_of, rocm_libraries, stem_of
from hipship.rocm.releases import rocm_of_hip

MULTIARCH = "x86_64-linux-gnu"
_DEVEL_WHEEL = "_rocm_sdk_devel"
WHEEL_PARTS = (_DEVEL_WHEEL, "_rocm_sdk_core", "_rocm_sdk_libraries*")

# The first of these paths that a prefix has decides its layout.
_LAYOUT_MARKERS = {
    ".spack": "spack",
    "conda-meta": "conda",
    f"lib/{MULTIARCH}/libamdhip64.so*": "debian",
    "lib64/rocm": "fedora",
    ".info/version*": "amd",
    "include/rocm-core": "amd",
    "lib64/libamdhip64.so*": "fedora",
    f"lib/{MULTIARCH}": "debian",
}

_DOTTED = r"(\d+)\.(\d+)(?:\.(\d+))?"
_DEFINED = r"(?s)ROCM_VERSION_MAJOR\s+(\d+).*?_MINOR\s+(\d+)(?:.*?_PATCH\s+(\d+))?"
# HIP's patch field is a build number, not ROCm's third digit.
_OF_HIP = r"(?s)HIP_VERSION_MAJOR=(\d+).*?HIP_VERSION_MINOR=(\d+)"
_IN_RUNTIME_NAME = r"\.so\.(\d+)\.(\d+)"

# ROCm's own version files come first, since HIP's version can differ from ROCm's.
_VERSION_FILES = {
    ".info/version": _DOTTED,
    ".info/version-*": _DOTTED,
    "include/rocm-core/rocm_version.h": _DEFINED,
    "include/rocm_version.h": _DEFINED,
    "share/hip/version": _OF_HIP,
    "bin/.hipVersion": _OF_HIP,
    "lib/.hipInfo": _OF_HIP,
}

RUNTIME = "libamdhip64"
LIBRARY_DIRECTORIES = (f"lib/{MULTIARCH}", "lib64", "lib")
_LLVMS = ("lib/llvm", "llvm", "lib64/rocm/llvm", "lib/llvm-*", "lib64/llvm*", ".")
_BITCODE = ("lib/clang/*/amdgcn", "lib/clang/*/lib/amdgcn", "amdgcn", "lib*/amdgcn", "lib/*/amdgcn")
_SHARED_LIBRARY = re.compile(r"\.so(\.\d[\w.-]*)?$")
_MAX_LINKS = 40
_TEXT_LIMIT = 4 << 20


@dataclass(frozen=True)
class Library:
    version: str
    soname: str
    archs: list[str]
    path: str


@dataclass(frozen=True)
class Installation:
    prefix: Path
    # Where its absolute links start. The default is the parent of a prefix named usr, or else /.
    within: Path | None = None

    @cached_property
    def root(self) -> Path:
        above = self.prefix.absolute().parent
        return self.within or (above if self.prefix.name == "usr" else Path("/"))

    @cached_property
    def layout(self) -> str:
        """How the ROCm's files are arranged: amd, wheels, debian, fedora, conda, spack or other."""
        if self.prefix.name.startswith("_rocm_sdk_"):
            return "wheels"
        for marker, layout in _LAYOUT_MARKERS.items():
            if matching([self.prefix], [marker], self.root):
                return layout
        return "other"

    @property
    def vendor(self) -> str | None:
        """Who packaged this ROCm, such as amd or debian, or None if the layout doesn't tell."""
        return {"wheels": "amd", "other": None}.get(self.layout, self.layout)

    @cached_property
    def prefixes(self) -> list[Path]:
        """All of this ROCm's prefixes. Wheels, and Spack outside a view, have one per package."""
        others = []
        if self.layout == "wheels":
            others = matching([self.prefix.parent], WHEEL_PARTS, self.root)
        elif self.layout == "spack":
            others = list(_spack_relatives(self.prefix, self.root))
        return list(dict.fromkeys([self.prefix, *(resolve(other, self.root) for other in others)]))

    @cached_property
    def library_directories(self) -> list[Path]:
        """The directories that hold any of ROCm's libraries."""
        directories = dict.fromkeys(file.parent for file in self._library_files)
        # The devel wheel's copies come last: they lack the kernels of device wheels added later.
        return sorted(directories, key=lambda directory: directory.parent.name == _DEVEL_WHEEL)

    @property
    def library_directory(self) -> Path:
        """The directory of the HIP runtime."""
        runtime = self._files_of(RUNTIME)
        return runtime[0].parent if runtime else self.prefix / "lib"

    def release(self) -> str | None:
        """Return the ROCm version, such as 7.2.4, or 7.2 if no more is stated. None if unknown."""
        for text, pattern in self._version_sources():
            if found := re.search(pattern, text):
                version = ".".join(filter(None, found.groups()))
                return rocm_of_hip(version) if pattern in (_OF_HIP, _IN_RUNTIME_NAME) else version
        return None

    def _version_sources(self) -> Iterator[tuple[str, str]]:
        """Yield (text, regex) pairs that may give the ROCm version, the most reliable first."""
        records = []
        if self.layout == "wheels":
            records = matching([self.prefix.parent], ["rocm_sdk_core-*.dist-info"], self.root)
        elif self.layout == "conda":
            records = self.matching("conda-meta/hip-runtime-amd-*.json")
        for file in records:
            yield file.name, f"-{_DOTTED}"
        for name, pattern in _VERSION_FILES.items():
            for file in self.matching(name):
                yield _read_text(file, self.root), pattern
        # A distro's runtime package states the version only in the library's name.
        for runtime in self._files_of(RUNTIME)[:1]:
            yield resolve(runtime, self.root).name, _IN_RUNTIME_NAME

    def version(self) -> str | None:
        """Return the ROCm version as major.minor, such as 7.2, or None if it is unknown."""
        release = self.release()
        return release and ".".join(release.split(".")[:2])

    def libraries(self) -> dict[str, Library]:
        found = {}
        for stem in filter(self._files_of, rocm_libraries()):
            names = self._files_of(stem)
            file = resolve(names[0], self.root)
            links = [name.name for name in names if resolve(name, self.root) == file]
            version, archs = self._library_version(stem), self.kernel_archs(stem)
            soname = _soname(file, links)
            found[stem.removeprefix("lib")] = Library(version, soname, archs, str(file))
        return found

    def library_file(self, name: str) -> Path | None:
        """Return the file that a build would link with, or else the library's newest version."""
        names = self._files_of(stem_of(name))
        return resolve(names[0], self.root) if names else None

    def link_names(self) -> dict[str, Path]:
        """Map each linker name, such as librocblas.so, to its file, even if that link is absent."""
        stems = filter(self._files_of, rocm_libraries())
        return {f"{stem}.so": self._files_of(stem)[0] for stem in stems}

    def find_soname(self, soname: str) -> Path | None:
        """Return the real file for a soname, or None. Subdirectories and alternatives count too."""
        return next((resolve(file, self.root) for file in self.named(soname)), None)

    def named(self, library: str) -> Iterator[Path]:
        """Yield library files of this name, shallowest first. Non-ROCm ones may be under /usr."""
        system = [] if is_rocm_library(library) else [self.root / "usr/local", self.root / "usr"]
        prefixes = list(dict.fromkeys([*self.prefixes, *system]))
        for depth in range(4):
            yield from matching(prefixes, [f"lib*/{'*/' * depth}{library}"], self.root)

    def cmake_directories(self) -> list[Path]:
        return self.matching(*(f"{parent}/cmake/*" for parent in (*LIBRARY_DIRECTORIES, "share")))

    def cmake_packages(self) -> list[str]:
        return [directory.name for directory in self.cmake_directories()]

    def kernel_directories(self, stem: str) -> list[Path]:
        """Return a library's kernel directories. Where Debian has several versions, its own."""
        name, files = kernel_directory_of(stem), self._files_of(stem)
        if not (name and files):
            return []
        top = files[0].parent / name
        own = matching([top], [f"{self._library_version(stem)}*/library"], self.root)
        found = own or matching([top], ["library", "*/library"], self.root)
        # Each of the wheels for a family of GPUs has its own directory.
        others = [directory for directory in self.library_directories if directory != top.parent]
        found += matching(others, [f"{name}/library"], self.root)
        return [resolve(directory, self.root) for directory in found or [top]]

    def kernel_archs(self, stem: str) -> list[str]:
        """Return the GPUs for which a library has the kernels that it keeps in other files.

        Those are its kernel files, plain, compressed or nested. In AMD's multi-arch builds, its own
        GPU code is in .kpack files too, and a GPU then needs both.
        """
        packed = self._kpack_archs(stem)
        if not kernel_directory_of(stem):
            return sort_archs(packed or ())
        patterns = ("Kernels.so-000-*", "*/Kernels.so-000-*")
        files = matching(self.kernel_directories(stem), patterns, self.root)
        names = (re.search(r"gfx[0-9a-f]+((-\d+)?-generic|-strict)?", file.name) for file in files)
        archs = sort_archs(name.group() for name in names if name)
        if packed is None:
            return archs
        return [arch for arch in archs if any(runs_on(code, arch) for code in packed)]

    def _kpack_archs(self, stem: str) -> set[str] | None:
        """Return the GPUs that .kpack files have a library's code for, or None if it uses none."""
        files = dict.fromkeys(resolve(file, self.root) for file in self._files_of(stem))
        references = {file: found for file in files if (found := _kpack_reference(file))}
        if not references:
            return None
        archs: set[str] = set()
        for file, reference in references.items():
            patterns = [path.replace("@GFXARCH@", "*") for path in reference.search_paths]
            relative = [pattern for pattern in patterns if not os.path.isabs(pattern)]
            for archive in matching([file.parent], relative, self.root):
                for unit, targets in _kpack_index(resolve(archive, self.root)).items():
                    if reference.name in (unit, unit.rpartition("#")[0]):
                        archs.update(map(processor_of, filter(None, targets)))
        return archs

    @cached_property
    def llvm(self) -> Path | None:
        """The prefix of ROCm's clang: of several, the one that has the device libraries."""
        clangs = self.matching(*(f"{directory}/bin/clang++" for directory in _LLVMS))
        found = [clang.parents[1] for clang in clangs]
        return next((llvm for llvm in found if self._bitcode([llvm])), next(iter(found), None))

    @cached_property
    def device_libraries(self) -> Path | None:
        return self._bitcode(filter(None, [self.llvm])) or self._bitcode(self.prefixes)

    def lacks(self) -> list[str]:
        """Return what a build needs that this ROCm lacks, in phrases such as "the HIP headers"."""
        needs = {
            "the HIP runtime": self._files_of(RUNTIME),
            "the HIP headers": self.matching("include/hip/hip_runtime.h"),
            "HIP's CMake package": {"hip", "hip-lang"} <= set(self.cmake_packages()),
            "a clang": self.llvm,
            "the device libraries": self.device_libraries,
        }
        if self._has_packed_devel_wheel:
            return ["the files that `rocm-sdk init` unpacks"]
        return [what for what, found in needs.items() if not found]

    def how_to_complete(self) -> str:
        """Return what a user should do to get what this ROCm `lacks`."""
        if self.layout != "wheels":
            return "Install ROCm's development packages, or name another prefix in ROCM_PATH."
        # An environment's packages are in lib/pythonX.Y/site-packages.
        above = self.prefix.parents[1:4]
        scripts = matching(above[2:], ["bin/rocm-sdk"], self.root)
        program = f"/{scripts[0].relative_to(self.root)}" if scripts else "rocm-sdk"
        # ROCm 7.9 has no `init`, and unpacks when it is asked for the path.
        command = f"{shlex.quote(program)} {'path --root' if self.version() == '7.9' else 'init'}"
        if self._has_packed_devel_wheel:
            return f"Run `{command}`, which unpacks them in that Python environment."
        return f"Install rocm[devel] there, of the same version and index, and run `{command}`."

    @property
    def _has_packed_devel_wheel(self) -> bool:
        """Whether `rocm-sdk init` has yet to run, or to finish: it deletes the archive last."""
        archives = ["rocm_sdk_devel/_devel.tar*"]
        return self.layout == "wheels" and bool(matching([self.prefix.parent], archives, self.root))

    def matching(self, *patterns: str) -> list[Path]:
        return matching(self.prefixes, patterns, self.root)

    @cached_property
    def _library_files(self) -> list[Path]:
        directories = [resolve(path, self.root) for path in self.matching(*LIBRARY_DIRECTORIES)]
        files = []
        for directory in dict.fromkeys(directories):
            if os.access(f"{directory}/", os.R_OK | os.X_OK):
                names = filter(is_rocm_library, os.listdir(directory))
                files += [directory / name for name in names if _SHARED_LIBRARY.search(name)]
        return [file for file in files if os.path.isfile(resolve(file, self.root))]

    def _files_of(self, stem: str) -> list[Path]:
        """Return a library's files and links: the unversioned .so first, then from the newest."""
        names = [file for file in self._library_files if stem_of(file.name) == stem]
        names.sort(key=lambda file: _version_key(Path(file.name)), reverse=True)
        return sorted(names, key=lambda file: file.suffix != ".so")

    def _library_version(self, stem: str) -> str:
        """Return a library's version, by CMake if possible: Debian's rocBLAS 2.47 is .so.0.1."""
        name, link = stem.removeprefix("lib").replace("amdhip64", "hip"), self._files_of(stem)[0]
        pattern = f"cmake/{name.lower()}/*[cC]onfig*[vV]ersion.cmake"
        for config in matching([link.parent], [pattern], self.root):
            text = _read_text(config, self.root)
            if version := re.search(r'set\(PACKAGE_VERSION "([^"]+)"', text):
                return version[1]
        return resolve(link, self.root).name.partition(".so.")[2]

    def _bitcode(self, directories: Iterable[Path]) -> Path | None:
        patterns = [f"{directory}/bitcode/ocml.bc" for directory in _BITCODE]
        return next((file.parent for file in matching(directories, patterns, self.root)), None)


def _soname(file: Path, names: list[str]) -> str:
    """Return the soname in the file, or else the shortest of its names that has a version."""
    with suppress(FormatError, OSError):
        if soname := soname_of(file):
            return soname
    return min((name for name in names if ".so." in name), key=len, default=file.name)


def _kpack_reference(library: Path) -> KpackReference | None:
    """Return where a library says that its GPU code is, or None if it doesn't."""
    with suppress(FormatError, OSError), library.open("rb") as stream:
        elf = Elf(Region.of_file(stream))
        for section in elf.sections:
            if section.name == kpack.SECTION:
                return kpack.read_reference(elf.contents(section))
    return None


def _kpack_index(archive: Path) -> dict[str, frozenset[str]]:
    """Return the GPUs of each entry of a .kpack file. A damaged file has no entries."""
    with suppress(FormatError, OSError), archive.open("rb") as stream:
        return kpack.read_index(Region.of_file(stream))
    return {}


def _spack_relatives(prefix: Path, root: Path) -> Iterator[Path]:
    """Yield the prefixes of the ROCm packages that this HIP depends on, or that depend on it."""
    own = _spack_hashes(prefix, root)
    patterns = ("hip*", "roc*", "rccl-*", "miopen-*", "llvm-amdgpu-*", "comgr-*", "hsa*")
    if not own:
        return
    for other in matching([prefix.parent], patterns, root):
        theirs = _spack_hashes(other, root)
        if theirs and (theirs[0] in own or own[0] in theirs):
            yield other


def _spack_hashes(prefix: Path, root: Path) -> list[str]:
    """Return a Spack package's hash, followed by those of its dependencies."""
    try:
        nodes = json.loads(_read_text(prefix / ".spack/spec.json", root))["spec"]["nodes"]
        return [node["hash"] for node in nodes]
    except (ValueError, LookupError, TypeError, RecursionError):
        return []


def resolve(path: Path, root: Path) -> Path:
    """Resolve symlinks as in a chroot to `root`. A loop gives a path that does not exist."""
    path = path.absolute()
    if root == Path("/") or not path.is_relative_to(root):
        return Path(os.path.realpath(path))
    here, remaining, links = root, list(path.relative_to(root).parts), 0
    while remaining and links <= _MAX_LINKS:
        name = remaining.pop(0)
        if name == "/":
            here = root
        elif name == "..":
            here = here if here == root else here.parent
        elif os.path.islink(here / name):
            remaining[:0] = (here / name).readlink().parts
            links += 1
        else:
            here /= name
    return Path(os.devnull, "circle") if remaining else here


def matching(directories: Iterable[Path], patterns: Iterable[str], root: Path) -> list[Path]:
    """Glob the directories. Existing paths come by pattern, by directory, then newest first."""
    directories = list(directories)
    return [
        path
        for pattern in patterns
        for directory in directories
        for path in sorted(_glob(directory, pattern), key=_version_key, reverse=True)
        if os.path.exists(resolve(path, root))
    ]


def _glob(directory: Path, pattern: str) -> list[Path]:
    """Return the paths for a glob pattern, or [] if the directory is unreadable."""
    try:
        return list(directory.glob(pattern)) if "*" in pattern else [directory / pattern]
    except OSError:
        return []


def _version_key(path: Path) -> list[tuple[int, str]]:
    """Return a sort key that puts rocm-7.2 before rocm-7.12, and that before rocm-10.0."""
    return [(int(digits or -1), text) for digits, text in re.findall(r"(\d+)|(\D+)", str(path))]


def _read_text(file: Path, root: Path) -> str:
    real = resolve(file, root)
    with suppress(OSError):
        if real.is_file():
            with real.open("rb") as stream:
                return stream.read(_TEXT_LIMIT).decode(errors="replace")
    return ""
