"""How the binaries of two builds differ."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from hipship.audit import kernel_files
from hipship.audit.arch_checks import may_hold_code
from hipship.audit.model import Binary
from hipship.audit.products import ROCM_LABEL, RocmBuild
from hipship.audit.units import CodeUnit, group_directories, pool_of, units_of
from hipship.diff.changes import DiffFinding, change, changed
from hipship.diff.matching import match
from hipship.rocm.architectures import gpus_of, sort_archs
from hipship.rocm.libraries import is_rocm_library, stem_of
from hipship.rocm.ranges import in_words

_MODES = [f":sramecc{one}:xnack{other}" for one, other in product("+-", "+-")]
# The compiler names these after a hash of each source file, or the linker after the layout.
_NO_INTERFACE = re.compile(r"__hip_(cuid|fatbin|gpubin_handle)|(_end|_edata|__bss_start)$")
_DEBUGGING_DATA = re.compile(r"(^|/)(lib/debug|\.debug)/|\.debug$")
# Copies that auditwheel made. Only their GPU code is the wheel's concern.
_GRAFTED = re.compile(r"^[^/]+\.libs/")


@dataclass(frozen=True)
class _Piece:
    """A binary, its copies for groups of GPUs, a static library, or a set of code objects."""

    path: str
    binaries: tuple[Binary, ...]

    @property
    def stem(self) -> str:
        """Without what a new version changes."""
        name = ROCM_LABEL.sub("", posixpath.basename(self.path))
        return re.sub(r"\.(cpython-[^.]+|abi3)$", "", stem_of(name))

    @property
    def hides_code(self) -> bool:
        return any(each.unread or (each.kpack and not each.bundles) for each in self.binaries)

    @property
    def exports(self) -> set[str]:
        linkable = (each for each in self.binaries if each.kind in ("library", "object"))
        return {name for each in linkable for name in each.exports if not _NO_INTERFACE.match(name)}


def compare_builds(
    old: RocmBuild, new: RocmBuild, old_files: Sequence[str], new_files: Sequence[str]
) -> Iterator[DiffFinding]:
    pairs, lost, added = match(
        _pieces(old),
        _pieces(new),
        lambda piece: piece.path,
        lambda piece: (re.sub(r"\d+", "", posixpath.dirname(piece.path)), piece.stem),
        lambda piece: piece.stem,
    )
    yield from changed("binary-lost", "binaries are gone", (piece.path for piece in lost))
    yield from changed("binary-added", "binaries are new", (piece.path for piece in added))
    for before, after in pairs:
        yield from _compare_archs(before, after)
        yield from _compare_counts(before, after)
        yield from () if _GRAFTED.match(before.path) else _compare_links(before, after)
    for library in ("librocblas.so", "libhipblaslt.so"):
        was, now = (
            set(kernel_files.shipped_archs(library, each)) for each in (old_files, new_files)
        )
        of_library = f"the kernel files of {stem_of(library)}"
        yield from changed("arch-lost", f"{of_library} lost", sort_archs(was - now))
        yield from changed("arch-added", f"{of_library} gained", sort_archs(now - was))
    used, in_use = ({*map(stem_of, build.needs.sonames)} for build in (old, new))
    which = f"the build for ROCm {new.label}" if new.label else "it"
    yield from changed("library-lost", f"{which} no longer links", sorted(used - in_use))
    fitted, fits = old.needs.releases(), new.needs.releases()
    if bool(used) == bool(in_use) and fitted != fits:
        text = f"{which} was for ROCm {in_words(fitted)}, and now is for {in_words(fits)}"
        yield change("rocm-lost" if set(fitted) - set(fits) else "rocm-added", text)


def _pieces(build: RocmBuild) -> list[_Piece]:
    groups = group_directories(build.binaries)
    found: dict[str, list[Binary]] = {}
    for binary in build.binaries:
        is_left_out = (
            _DEBUGGING_DATA.search(binary.path)
            or kernel_files.is_kernel_file(binary.path)
            or (_GRAFTED.match(binary.path) and not may_hold_code(binary))
        )
        if not is_left_out:
            library = re.sub(r"\([^()]*\)$", "", binary.path)
            found.setdefault(pool_of(binary, groups) or library, []).append(binary)
    return [_Piece(path, tuple(binaries)) for path, binaries in found.items()]


def _compare_archs(old: _Piece, new: _Piece) -> Iterator[DiffFinding]:
    """By the GPUs that they serve, so that a generic target can take the place of its members."""
    was, now = _served(old), _served(new)
    # What has become unreadable is a finding of its own.
    if old.hides_code or not new.hides_code:
        yield from changed("arch-lost", f"{new.path} lost", _condensed(was - now))
    yield from changed("arch-added", f"{new.path} gained", _condensed(now - was))


def _compare_counts(old: _Piece, new: _Piece) -> Iterator[DiffFinding]:
    """The names in a folder of code objects may be hashes, so each GPU's files are counted."""
    was, now = (
        Counter(
            gpu
            for each in piece.binaries
            if each.kind == "code-object"
            for gpu in {gpu for arch in each.archs for gpu in gpus_of(arch)}
        )
        for piece in (old, new)
    )
    if posixpath.basename(old.path) == "*":
        fewer = sort_archs(gpu for gpu in now if now[gpu] < was[gpu])
        items = (f"{gpu} has {now[gpu]} of {was[gpu]}" for gpu in fewer)
        yield from changed("binary-lost", f"there are fewer code objects in {new.path}", items)


def _served(piece: _Piece) -> set[str]:
    units: list[CodeUnit] = units_of(piece.binaries)
    gpus = {gpu for unit in units for arch in unit.archs for gpu in gpus_of(arch)}
    served = {
        gpu + mode
        for gpu in gpus
        for mode in _MODES
        if not any(unit.lacking(gpu + mode) for unit in units)
    }
    return served | {arch for each in piece.binaries for one in each.fatbins for arch in one}


def _condensed(targets: Iterable[str]) -> list[str]:
    """With only the modes that all of a GPU's targets share."""
    modes: dict[str, list[set[str]]] = {}
    for gpu, *features in (target.split(":") for target in targets):
        modes.setdefault(gpu, []).append(set(features))
    return sort_archs(":".join([gpu, *sorted(set.intersection(*modes[gpu]))]) for gpu in modes)


def _compare_links(old: _Piece, new: _Piece) -> Iterator[DiffFinding]:
    before, after = old.binaries[0], new.binaries[0]
    # Nothing links a plugin that is named for its ROCm, or a module for its Python.
    is_linked = before.soname and not (ROCM_LABEL.search(before.soname) or before.is_python_module)
    if is_linked and before.soname != after.soname:
        text = f"the soname of {new.path} went from {before.soname} to {after.soname or 'none'}"
        yield change("soname-lost", text)
    was, now = set(before.needs), set(after.needs)
    moves = [
        *(f"-{name}" for name in sorted(was - now)),
        *(f"+{name}" for name in sorted(now - was)),
    ]
    if moves:
        is_rocms = any(map(is_rocm_library, now - was))
        yield change("needs-changed", f"{new.path} needs other libraries", moves, warns=is_rocms)
    # A program that was linked against a version doesn't load without it.
    versions = sorted(before.versions - after.versions - {before.soname or before.name})
    yield from changed("symbol-lost", f"{new.path} no longer has the symbol versions", versions)
    exported, exports = old.exports, new.exports
    weak = {name for binary in old.binaries for name in binary.weak_exports}
    gone = exported - exports
    yield from changed("symbol-lost", f"{new.path} no longer exports", sorted(gone - weak))
    if gone & weak:
        text = f"{new.path} no longer has the inline or template code"
        yield change("weak-symbol-lost", text, sorted(gone & weak), warns=True)
    yield from changed("symbol-added", f"{new.path} now exports", sorted(exports - exported))
