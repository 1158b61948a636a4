"""Copies the files of Debian's ROCm into AMD's layout, so that they work at AMD's prefix."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from releases import TABLE, Package, Release

MULTIARCH = "lib/x86_64-linux-gnu"
SUPPORT = "lib/rocm_sysdeps/lib"
GLIBC = "lib/llvm/glibc"


def stage(release: Release, package: Package, debian_root: Path, prefix: Path) -> None:
    """Fill the directory `prefix` with what a package has under AMD's prefix."""
    usr = debian_root / "usr"
    prefix.mkdir(parents=True)
    groups = list(package.files)
    if release.own_glibc and "support" in groups:
        groups.append("glibc")
    for group in groups:
        for source in _files_of(group, usr):
            target = _place(group, source.relative_to(usr))
            _copy(source, prefix / target)
            _adapt(release, prefix, target)
    for library in package.kernels:
        _copy_kernels(usr / MULTIARCH / library, package.gpus, prefix / "lib" / library)
    links = dict(package.links)
    if "hipcc" in groups:
        # Debian's hipcc has the name of Debian's directory compiled in.
        links |= {f"lib/{llvm.name}": "llvm" for llvm in usr.glob("lib/llvm-*")}
    for bitcode in prefix.glob("lib/llvm/lib/clang/*/amdgcn"):
        links["amdgcn"] = str(bitcode.relative_to(prefix))
    for name, destination in links.items():
        (prefix / name).parent.mkdir(parents=True, exist_ok=True)
        (prefix / name).symlink_to(destination)
    if "llvm" in groups and release.clang_options:
        for driver in ("clang", "clang++"):
            (prefix / f"lib/llvm/bin/{driver}.cfg").write_text(release.clang_options)
    if package.has_version_file:
        (prefix / ".info").mkdir()
        (prefix / ".info/version").write_text(f"{release.version}\n")


def elf_files(directory: Path) -> list[Path]:
    return [file for file in sorted(directory.rglob("*")) if _is_linked_elf(file)]


def _files_of(group: str, usr: Path) -> Iterator[Path]:
    for pattern in TABLE["files"][group]:
        matches = sorted(usr.glob(pattern.format(lib=MULTIARCH)))
        if not matches:
            raise FileNotFoundError(f"{usr} has no {pattern}")
        for match in matches:
            if match.is_dir():
                yield from (file for file in sorted(match.rglob("*")) if not file.is_dir())
            else:
                yield match


def _place(group: str, path: Path) -> Path:
    """Return where a file from Debian's /usr goes under AMD's prefix."""
    if directory := {"support": SUPPORT, "glibc": GLIBC}.get(group):
        return Path(directory, path.name)
    return Path(re.sub(r"^lib/llvm-\d+", "lib/llvm", str(path).replace(MULTIARCH, "lib")))


def _copy(source: Path, target: Path) -> None:
    """Copy a file. A link stays one only if it points within its directory."""
    target.parent.mkdir(parents=True, exist_ok=True)
    is_local_link = source.is_symlink() and len(source.readlink().parts) == 1
    shutil.copy(source, target, follow_symlinks=not is_local_link)


def _adapt(release: Release, prefix: Path, path: Path) -> None:
    """Change the paths inside a copied file from Debian's to AMD's."""
    file = prefix / path
    if path.is_relative_to("lib/cmake"):
        file.write_text(_without_multiarch(file.read_text()))
    elif _is_linked_elf(file) and not path.is_relative_to(GLIBC):
        directories = ["lib", "lib/llvm/lib", SUPPORT]
        if release.own_glibc and path.parent.name == "bin":
            directories.append(GLIBC)
            loader = f"{release.prefix}/{GLIBC}/ld-linux-x86-64.so.2"
            subprocess.run(["patchelf", "--set-interpreter", loader, file], check=True)
        rpath = ":".join(f"$ORIGIN/{os.path.relpath(name, path.parent)}" for name in directories)
        subprocess.run(["patchelf", "--force-rpath", "--set-rpath", rpath, file], check=True)


def _without_multiarch(cmake: str) -> str:
    """Rewrite a CMake package for lib/cmake, which is one level nearer to the prefix."""
    cmake = cmake.replace(MULTIARCH, "lib")
    cmake = re.sub(r'(DIR|DIR_REAL|CONFIG_FILE_PATH)\}(/\.\.){4}/"', r'\1}/../../../"', cmake)
    cmake = re.sub(r'\{(_DIR|_FILE_PATH)\}(/\.\.){5}/"', r'{\1}/../../../../"', cmake)
    return re.sub(r'get_filename_component\((\w+) "\$\{\1\}" PATH\)\n', "", cmake, count=1)


def _copy_kernels(source: Path, gpus: list[str], target: Path) -> None:
    """Copy a library's kernel files for some GPUs. Files that name no GPU are left out."""
    (library,) = source.glob("**/library")
    for file in sorted(library.rglob("*")):
        gpu = re.search(r"gfx[0-9a-f]+", file.name)
        if file.is_file() and gpu and gpu[0] in gpus:
            _copy(file, target / "library" / file.relative_to(library))


def _is_linked_elf(file: Path) -> bool:
    """Return whether a file is a program or a shared library for the host."""
    if file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as stream:
        header = stream.read(20)
    return header[:4] == b"\x7fELF" and header[16:] in (b"\x02\0\x3e\0", b"\x03\0\x3e\0")
