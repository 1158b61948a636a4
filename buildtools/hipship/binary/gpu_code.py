"""Gathers the GPU code of one binary, from bundles, kpack archives and NVIDIA's fat binaries."""

import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from hipship.binary import bundles, code_objects, kpack
from hipship.binary.elf import DYNSYM, NOBITS, Elf
from hipship.binary.model import (
    Binary,
    Depth,
    FormatError,
    Kernel,
    KpackReference,
    UnknownFormError,
)
from hipship.binary.streams import Region
from hipship.rocm.architectures import SPIRV, canonical

# The architectures in NVIDIA's fat binaries, of which `.nv_fatbin` has one per source file.

_MAGIC = struct.pack("<I", 0xBA55ED50)
# Its own size, and that of the entries.
_HEADER = struct.Struct("<6xHQ")
# The kind, its own size, that of the code, and the compute capability.
_ENTRY = struct.Struct("<H2xIQ12xI")
_MACHINE_CODE = 2


def read_fatbins(section: Region) -> Iterator[frozenset[str]]:
    """Machine code alone counts: PTX is still to be compiled, by the user's driver."""
    data = section.part(0, name="a CUDA fat binary")
    start = data.find(_MAGIC)
    while start >= 0:
        header, size = data.unpack(_HEADER.format, start)
        at, end, archs = start + header, start + max(header + size, _HEADER.size), set()
        while at < end:
            kind, entry, code, capability = data.unpack(_ENTRY.format, at)
            if entry < _ENTRY.size:
                raise FormatError("a CUDA fat binary is corrupt")
            archs |= {f"sm{capability}"} if kind == _MACHINE_CODE else set()
            at += entry + code
        yield frozenset(archs)
        start = data.find(_MAGIC, end)


# Gathers the GPU code of one binary, from whichever forms it has.

OFFLOAD_MAGIC = b"\x10\xff\x10\xad"
_RELOCATABLE = bundles.PLAIN.decode()
_MOST_STRINGS = 256


class GpuCode:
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
    def _noting_unknown_forms(self) -> Iterator[None]:
        try:
            yield
        except UnknownFormError as error:
            self._unread.append(str(error))

    def read_sections(self, elf: Elf) -> None:
        sections = [each for each in elf.sections if each.type != NOBITS]
        is_moved = any(section.name == kpack.SECTION for section in sections)
        relocatable = {}
        for section in sections:
            name = section.name
            with self._noting_unknown_forms():
                if name == kpack.SECTION:
                    self._forms.add("kpack")
                    self._kpack = kpack.read_reference(elf.contents(section))
                elif name == ".hip_fatbin" and not is_moved:
                    self.read_bundles(elf.contents(section))
                elif name == ".llvm.offloading":
                    self.read_offload_binaries(elf.contents(section))
                elif name == ".nv_fatbin":
                    self._fatbins += read_fatbins(elf.contents(section))
                elif name.startswith(_RELOCATABLE) and (
                    arch := bundles.arch_of(name.removeprefix(_RELOCATABLE))
                ):
                    relocatable[arch] = elf.contents(section)
        if relocatable:
            self._add("relocatable", relocatable)
        is_seen = self._bundles or self._unread or self._kpack
        if not is_seen and elf.mentions(b"__hipRegisterFatBinary\0") and not _is_runtime(elf):
            self._unread.append("GPU code that it registers, and that is in no section we know")

    def read_bundles(self, data: Region) -> None:
        with self._noting_unknown_forms():
            if data.size and data.skip_zeros(0) == data.size:
                raise UnknownFormError("GPU code that was overwritten with zeros")
            for bundle in bundles.read_bundles(data, verify=self._depth.verify):
                self._add(bundle.form, bundle.code)

    def read_code_object(self, code: Elf, data: Region) -> None:
        with self._noting_unknown_forms():
            self._add("bare", {code_objects.target_of(code): data})

    def read_offload_binaries(self, data: Region) -> None:
        """What clang's new driver and OpenMP write: one image each, with a table of strings."""
        position = 0
        units: list[dict[str, Region]] = []
        with self._noting_unknown_forms():
            while (position := data.skip_zeros(position)) < data.size:
                magic, version, size, entry = data.unpack("<4sIQQ", position)
                if (magic, version) != (OFFLOAD_MAGIC, 1):
                    raise UnknownFormError("an offload binary of an unknown version")
                arch, image = _read_offload_binary(data.part(position, size), entry)
                if arch and (not units or arch in units[-1]):
                    units.append({})
                if arch:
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
            if code_object := code_objects.open_code_object(data):
                self._versions.add(code_objects.version_of(code_object))
                if not self._depth.kernels:
                    # One compiler run made them all, and reaching the next means unpacking.
                    return
                self._kernels += code_objects.kernels_of(code_object, arch)


def _is_runtime(elf: Elf) -> bool:
    """The HIP runtime and tools that wrap it define the function that others call."""
    table = elf.first(DYNSYM)
    return any(
        symbol.section and symbol.name == "__hipRegisterFatBinary"
        for symbol in (elf.symbols(table) if table else ())
    )


def _read_offload_binary(data: Region, entry: int) -> tuple[str | None, Region]:
    strings_at, count, image_at, image_size = data.unpack("<8xQQQQ", entry)
    if count > _MOST_STRINGS:
        raise FormatError("an offload binary is corrupt")
    pairs = (data.unpack("<QQ", strings_at + 16 * number) for number in range(count))
    strings = {data.text_at(key): data.text_at(value) for key, value in pairs}
    is_amds = "-amd-" in strings.get("triple", "")
    return canonical(strings.get("arch", "")) if is_amds else None, data.part(image_at, image_size)
