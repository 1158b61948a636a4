"""Collects a binary's GPU code: bundles, AMD code objects, offload binaries, CUDA fat binaries."""

import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from hipship.binary import bundles, kpack
from hipship.binary.elf import AMDGPU, MAGIC, NOBITS, Elf
from hipship.binary.model import (
    Binary,
    Depth,
    FormatError,
    Kernel,
    KpackReference,
    UnknownFormError,
)
from hipship.binary.streams import Region, unpack_map
from hipship.rocm.architectures import SPIRV, canonical, processor_with_number

OFFLOAD_MAGIC = b"\x10\xff\x10\xad"
_RELOCATABLE = bundles.PLAIN.decode()
_MAX_STRINGS = 256

_METADATA_NOTE = ("AMDGPU", 32)
# From code object version 4, each feature has two bits of the ELF flags: unsupported, any, off, on.
_FEATURE_BITS = {"xnack": 8, "sramecc": 10}
_SIGNS = {2: "-", 3: "+"}
# The metadata keys for the numbers in a Kernel, in the order of its fields.
_COUNTS = (
    *(".vgpr_count", ".agpr_count", ".sgpr_count"),
    *(".group_segment_fixed_size", ".private_segment_fixed_size"),
    *(".vgpr_spill_count", ".sgpr_spill_count"),
)

_FATBIN_MAGIC = struct.pack("<I", 0xBA55ED50)
# The header's size, and the size of all entries.
_FATBIN_HEADER = struct.Struct("<6xHQ")
# The entry's kind, its header's size, the code's size, and the compute capability.
_FATBIN_ENTRY = struct.Struct("<H2xIQ12xI")
_FATBIN_MACHINE_CODE = 2


class GpuCode:
    """One file's GPU code: the `read_` methods collect it, and `added_to` puts it in a Binary."""

    def __init__(self, depth: Depth) -> None:
        self._depth = depth
        self._bundles: list[frozenset[str]] = []
        self._fatbins: list[frozenset[str]] = []
        self._forms: set[str] = set()
        self._versions: set[int] = set()
        self._kernels: list[Kernel] = []
        self._kpack: KpackReference | None = None
        self._unread: list[str] = []

    def added_to(self, binary: Binary) -> Binary:
        return replace(
            binary,
            bundles=tuple(self._bundles),
            fatbins=tuple(self._fatbins),
            forms=frozenset(self._forms),
            code_object_versions=frozenset(self._versions),
            kernels=tuple(self._kernels),
            kpack=self._kpack,
            unread=tuple(dict.fromkeys(self._unread)),
        )

    @contextmanager
    def _recording_unknown_forms(self) -> Iterator[None]:
        try:
            yield
        except UnknownFormError as error:
            self._unread.append(str(error))

    def read_sections(self, elf: Elf) -> None:
        sections = [section for section in elf.sections if section.type != NOBITS]
        is_in_kpack = any(section.name == kpack.SECTION for section in sections)
        relocatable = {}
        for section in sections:
            name = section.name
            with self._recording_unknown_forms():
                if name == kpack.SECTION:
                    self._forms.add("kpack")
                    self._kpack = kpack.read_reference(elf.contents(section))
                elif name == ".hip_fatbin" and not is_in_kpack:
                    self.read_bundles(elf.contents(section))
                elif name == ".llvm.offloading":
                    self.read_offload_binaries(elf.contents(section))
                elif name == ".nv_fatbin":
                    self._fatbins += _read_fatbins(elf.contents(section))
                elif name.startswith(_RELOCATABLE) and (
                    arch := bundles.arch_of(name.removeprefix(_RELOCATABLE))
                ):
                    relocatable[arch] = elf.contents(section)
        if relocatable:
            self._add("relocatable", relocatable)
        if self._bundles or self._unread or self._kpack:
            return
        if elf.has_symbol_prefix(b"__hipRegisterFatBinary\0") and not _is_runtime(elf):
            self._unread.append("GPU code that it registers, but in no known section")

    def read_bundles(self, data: Region) -> None:
        with self._recording_unknown_forms():
            if data.size and data.skip_zeros(0) == data.size:
                raise UnknownFormError("GPU code that was overwritten with zeros")
            for bundle in bundles.read_bundles(data, verify=self._depth.verify):
                self._add(bundle.form, bundle.code)

    def read_code_object(self, code: Elf, data: Region) -> None:
        with self._recording_unknown_forms():
            self._add("bare", {_code_object_arch(code): data})

    def read_offload_binaries(self, data: Region) -> None:
        """Read the offload binaries of clang's new driver and OpenMP, with one image each."""
        position = 0
        units: list[dict[str, Region]] = []
        with self._recording_unknown_forms():
            while (position := data.skip_zeros(position)) < data.size:
                magic, version, size, entry = data.unpack("<4sIQQ", position)
                if (magic, version) != (OFFLOAD_MAGIC, 1):
                    raise UnknownFormError("an offload binary of an unknown version")
                arch, image = _read_offload_binary(data.part(position, size), entry)
                if arch:
                    if not units or arch in units[-1]:
                        units.append({})
                    units[-1][arch] = image
                position += size
        for unit in units:
            self._add("offload-binary", unit)

    def _add(self, form: str, code: Mapping[str, Region]) -> None:
        known = {arch: data for arch, data in code.items() if arch.startswith(("gfx", SPIRV))}
        self._unread += [f"code for the unknown target {arch}" for arch in code.keys() - known]
        if known or not code:
            self._bundles.append(frozenset(known))
        self._forms |= {form, "spirv"} if SPIRV in known else {form}
        for arch, data in sorted(known.items(), key=lambda item: item[1].start):
            # Bitcode and SPIR-V are not ELF files: they are still to be compiled.
            if data.peek(len(MAGIC)) == MAGIC and (code_object := Elf(data)).machine == AMDGPU:
                self._versions.add(_code_object_version(code_object))
                if not self._depth.kernels:
                    # All have one version, and reading the next would mean unpacking more.
                    return
                self._kernels += _read_kernels(code_object, arch)


def _is_runtime(elf: Elf) -> bool:
    """Tell whether an ELF file defines __hipRegisterFatBinary, as HIP runtimes and wrappers do."""
    symbols = elf.dynamic_symbols()
    return any(symbol.section and symbol.name == "__hipRegisterFatBinary" for symbol in symbols)


def _read_offload_binary(data: Region, entry: int) -> tuple[str | None, Region]:
    """Return an offload binary's architecture, or None if it is not AMD's, and its image."""
    strings_at, count, image_at, image_size = data.unpack("<8xQQQQ", entry)
    if count > _MAX_STRINGS:
        raise FormatError("an offload binary is corrupt")
    pairs = (data.unpack("<QQ", strings_at + 16 * number) for number in range(count))
    strings = {data.text_at(key): data.text_at(value) for key, value in pairs}
    is_amd = "-amd-" in strings.get("triple", "")
    return canonical(strings.get("arch", "")) if is_amd else None, data.part(image_at, image_size)


def _code_object_version(code: Elf) -> int:
    return int(code.abi_version) + 2


def _code_object_arch(code: Elf) -> str:
    processor = processor_with_number(code.flags & 0xFF)
    if not processor:
        # The GPU is newer than our table. The metadata names it, except in hand-written assembly.
        for metadata in _metadata(code):
            if target := re.search(r"-(gfx.+)$", str(metadata.get("amdhsa.target"))):
                return canonical(target[1])
        raise UnknownFormError(f"a code object for the unknown GPU {code.flags & 0xFF:#x}")
    if _code_object_version(code) < 4:
        modes = {"xnack": 3 * (code.flags >> 8 & 1), "sramecc": 3 * (code.flags >> 9 & 1)}
    else:
        modes = {name: code.flags >> shift & 3 for name, shift in _FEATURE_BITS.items()}
    features = [name + _SIGNS[mode] for name, mode in modes.items() if mode in _SIGNS]
    return canonical(":".join([processor, *features]))


def _read_kernels(code: Elf, arch: str) -> Iterator[Kernel]:
    for metadata in _metadata(code):
        kernels = metadata.get("amdhsa.kernels", [])
        if not isinstance(kernels, list) or not all(isinstance(item, dict) for item in kernels):
            raise FormatError("a code object's list of kernels is corrupt")
        for kernel in kernels:
            counts = [kernel.get(key, 0) for key in _COUNTS]
            if not all(isinstance(count, int) for count in counts):
                raise FormatError("a kernel's metadata is corrupt")
            yield Kernel(str(kernel.get(".name", "")), arch, *counts)


def _metadata(code: Elf) -> Iterator[dict[Any, Any]]:
    for owner, kind, contents in code.notes():
        if (owner, kind) == _METADATA_NOTE:
            yield unpack_map(contents, "a code object's metadata")


def _read_fatbins(section: Region) -> Iterator[frozenset[str]]:
    """Yield the architectures with machine code in each CUDA fat binary. PTX doesn't count."""
    data = section.part(0, name="a CUDA fat binary")
    start = data.find(_FATBIN_MAGIC)
    while start >= 0:
        header, size = data.unpack(_FATBIN_HEADER.format, start)
        at, end, archs = start + header, start + max(header + size, _FATBIN_HEADER.size), set()
        while at < end:
            kind, entry, code, capability = data.unpack(_FATBIN_ENTRY.format, at)
            if entry < _FATBIN_ENTRY.size:
                raise FormatError("a CUDA fat binary is corrupt")
            if kind == _FATBIN_MACHINE_CODE:
                archs.add(f"sm{capability}")
            at += entry + code
        yield frozenset(archs)
        start = data.find(_FATBIN_MAGIC, end)
