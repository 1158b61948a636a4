"""Finds the libraries in AMD's prefix that libraries.toml lacks, such as a newer release's."""

from contextlib import suppress
from pathlib import Path

from hipship.binary.elf import soname_of
from hipship.binary.model import FormatError
from hipship.rocm.installation import Installation, matching
from hipship.rocm.libraries import is_rocm_library, stem_of

# Deep enough for lib/llvm/lib/x86_64-unknown-linux-gnu.
_PATTERNS = [f"lib*/{'*/' * depth}lib*.so*" for depth in range(4)]
_COMPILER_RUNTIMES = ("libomp", "libc++", "libc++abi", "libunwind")


def unlisted_libraries(installation: Installation) -> dict[str, Path]:
    """Map the soname of each such library to its file. Only AMD's layouts have any.

    In a prefix that ROCm shares with other software, a library's place doesn't say whose it is.
    """
    system = (installation.root / "usr", installation.root / "usr/local")
    if installation.vendor != "amd" or installation.prefix in system:
        return {}
    found: dict[str, Path] = {}
    for file in matching(installation.prefixes, _PATTERNS, installation.root):
        if file.is_symlink() or is_rocm_library(file.name):
            continue
        # A linker script has the name of a library too.
        with suppress(FormatError, OSError):
            found.setdefault(soname_of(file) or file.name, file)
    return found


def is_compiler_runtime(soname: str) -> bool:
    """Tell whether a library comes with any clang, as libomp does.

    A wheel has to bundle those: AMD keeps them in lib/llvm/lib, where no user's loader looks.
    """
    return stem_of(soname) in _COMPILER_RUNTIMES
