"""AMD's code objects: the ELF files that a GPU runs."""

import re
from collections.abc import Iterator
from typing import Any

from hipship.binary.elf import MAGIC, Elf
from hipship.binary.model import FormatError, Kernel, UnknownFormError
from hipship.binary.streams import Region, unpack_map
from hipship.rocm.architectures import canonical, processor_with_number

MACHINE = 224
_METADATA = ("AMDGPU", 32)
# From version 4, two bits of the flags for each: unsupported, any, off, on.
_FEATURE_BITS = {"xnack": 8, "sramecc": 10}
_SIGNS = {2: "-", 3: "+"}
# In the order of Kernel's fields.
_COUNTS = (
    *(".vgpr_count", ".agpr_count", ".sgpr_count"),
    *(".group_segment_fixed_size", ".private_segment_fixed_size"),
    *(".vgpr_spill_count", ".sgpr_spill_count"),
)


def open_code_object(data: Region) -> Elf | None:
    """None for what is still to be compiled: bitcode or SPIR-V."""
    elf = Elf(data) if data.peek(len(MAGIC)) == MAGIC else None
    return elf if elf and elf.machine == MACHINE else None


def version_of(code: Elf) -> int:
    return int(code.abi_version) + 2


def target_of(code: Elf) -> str:
    processor = processor_with_number(code.flags & 0xFF)
    if not processor:
        # A GPU that is newer than our table. Compiled code names it, though assembly need not.
        for metadata in _metadata(code):
            if target := re.search(r"-(gfx.+)$", str(metadata.get("amdhsa.target"))):
                return canonical(target[1])
        raise UnknownFormError(f"a code object for the unknown GPU {code.flags & 0xFF:#x}")
    if version_of(code) < 4:
        modes = {"xnack": 3 * (code.flags >> 8 & 1), "sramecc": 3 * (code.flags >> 9 & 1)}
    else:
        modes = {name: code.flags >> shift & 3 for name, shift in _FEATURE_BITS.items()}
    features = [name + _SIGNS[mode] for name, mode in modes.items() if mode in _SIGNS]
    return canonical(":".join([processor, *features]))


def kernels_of(code: Elf, arch: str) -> Iterator[Kernel]:
    for metadata in _metadata(code):
        kernels = metadata.get("amdhsa.kernels", [])
        if not isinstance(kernels, list) or not all(isinstance(each, dict) for each in kernels):
            raise FormatError("a code object's list of kernels is corrupt")
        for kernel in kernels:
            counts = [kernel.get(key, 0) for key in _COUNTS]
            if not all(isinstance(count, int) for count in counts):
                raise FormatError("a kernel's metadata is corrupt")
            yield Kernel(str(kernel.get(".name", "")), arch, *counts)


def _metadata(code: Elf) -> Iterator[dict[Any, Any]]:
    for owner, kind, contents in code.notes():
        if (owner, kind) == _METADATA:
            yield unpack_map(contents, "a code object's metadata")
