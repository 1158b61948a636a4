"""The kernel files that rocBLAS and hipBLASLt load at run time, known by their names."""

import re
from collections.abc import Iterable

from hipship.rocm.architectures import sort_archs
from hipship.rocm.libraries import is_rocm_library, kernel_directory_of, stem_of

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
