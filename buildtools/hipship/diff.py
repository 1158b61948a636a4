"""Compares two releases for `hipship diff`: what the new one gained and lost."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import TypeVar

from hipship.artifacts.manifest import Manifest, SdkBuild, manifest_of, read_manifest
from hipship.audit import products
from hipship.audit.checks import check_readable, may_hold_code
from hipship.audit.products import (
    ROCM_LABEL,
    CodeUnit,
    Product,
    RocmBuild,
    flavour_of,
    group_directories,
    pool_of,
    read_products,
    units_of,
)
from hipship.binary.model import Binary, Depth
from hipship.rocm.architectures import gpus_of, sort_archs
from hipship.rocm.libraries import in_words, is_rocm_library, stem_of
from hipship.util.errors import BadInputError
from hipship.util.files import sha256_of
from hipship.util.findings import Finding, Severity

# The findings of `hipship diff`.

# Each is an error, with its remedy.
LOSSES = {
    "artifact-lost": "Build its cell too.",
    "binary-lost": "Look at what the build and the packaging install.",
    "arch-lost": "Put it back in the list of architectures.",
    "rocm-lost": "Build for that ROCm too.",
    "feature-lost": 'Find why it is off. With mode = "on", the build says.',
    "library-lost": "Find why the build no longer uses it.",
    "soname-lost": "Programs that link the old name must be rebuilt.",
    "symbol-lost": "Export it again, or raise the soname.",
    "patch-lost": "Put it back in the series, unless the source has taken it in.",
    "gpu-code-unreadable": "`hipship audit` tells more.",
}
OTHERS = (
    *("artifact-added", "binary-added", "arch-added", "rocm-added", "feature-added"),
    *("needs-changed", "symbol-added", "weak-symbol-lost", "patch-added", "patch-changed"),
    *("sdk-changed", "size-changed", "no-manifest"),
)
_MOST_NAMED = 8


@dataclass(frozen=True)
class DiffFinding(Finding):
    # All that the message may only count.
    items: tuple[str, ...] = ()
    # The new artifact, or the old one if it has no successor.
    file: str = ""


def change(code: str, text: str, items: Iterable[str] = (), *, warns: bool = False) -> DiffFinding:
    listed = tuple(items)
    more = f" and {len(listed) - _MOST_NAMED} more" if listed[_MOST_NAMED:] else ""
    message = f"{text}: {', '.join(listed[:_MOST_NAMED])}{more}" if listed else text
    if code in LOSSES:
        remedy = f"{LOSSES[code]} If it is meant, pass --allow {code}."
        return DiffFinding(code, "error", message, remedy, listed)
    assert code in OTHERS
    severity: Severity = "warning" if warns else "note"
    return DiffFinding(code, severity, message, "Check that it is meant.", listed)


def changed(code: str, text: str, items: Iterable[str]) -> list[DiffFinding]:
    """Nothing if there are no items."""
    return [change(code, text, listed)] if (listed := list(items)) else []


# Finding each thing's successor, by ever looser names.

Item = TypeVar("Item")


def match(
    olds: Iterable[Item], news: Iterable[Item], *keys: Callable[[Item], Hashable]
) -> tuple[list[tuple[Item, Item]], list[Item], list[Item]]:
    """The pairs, then what is left of the old and of the new."""
    pairs, lost, added = [], list(olds), list(news)
    for key in keys:
        waiting: dict[Hashable, list[Item]] = {}
        for item in added:
            waiting.setdefault(key(item), []).append(item)
        unmatched = []
        for item in lost:
            if candidates := waiting.get(key(item)):
                pairs.append((item, candidates.pop(0)))
            else:
                unmatched.append(item)
        lost, added = unmatched, [item for items in waiting.values() for item in items]
    return pairs, lost, added


# How the binaries of two builds differ.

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
        was, now = (set(products.shipped_archs(library, each)) for each in (old_files, new_files))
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
            or products.is_kernel_file(binary.path)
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


# What only manifests tell: features, patches and SDK packages.


def compare_records(old: Product, new: Product) -> Iterator[DiffFinding]:
    olds, news = _records(old), _records(new)
    if not (olds and news):
        if olds or news or old.package.format not in ("file", "folder"):
            which = "the new one has" if olds else "the old one has" if news else "they have"
            text = f"{which} no manifest that fits: features, patches and SDK are not compared"
            yield change("no-manifest", text, warns=bool(olds))
    elif len(olds) == len(news) == 1:
        (before,), (after,) = olds.values(), news.values()
        yield from _compare_records(before, after, "")
    else:
        for sdk in (sdk for sdk in olds if sdk in news):
            yield from _compare_records(olds[sdk], news[sdk], f" for {sdk}")


def _records(product: Product) -> Mapping[str, Manifest | SdkBuild]:
    """By SDK. The artifacts of one cell have the same."""
    for artifact in product.artifacts:
        if artifact.package.format != "folder" and (file := manifest_of(artifact.path)).exists():
            manifest = read_manifest(file)
            if manifest.artifact.sha256 == sha256_of(artifact.path):
                return {part.sdk.name: part for part in manifest.parts} or {
                    manifest.sdk.name: manifest
                }
    return {}


def _compare_records(
    old: Manifest | SdkBuild, new: Manifest | SdkBuild, where: str
) -> Iterator[DiffFinding]:
    was, now = ({name for name, on in side.features.items() if on} for side in (old, new))
    yield from changed("feature-lost", f"features{where} are now off", sorted(was - now))
    yield from changed("feature-added", f"features{where} are now on", sorted(now - was))
    before, after = ({each.name: each.sha256 for each in side.patches} for side in (old, new))
    # A patch that was only renamed is neither lost nor new.
    gone = (name for name in before if name not in after and before[name] not in after.values())
    fresh = (name for name in after if name not in before and after[name] not in before.values())
    yield from changed("patch-lost", f"patches{where} are no longer applied", gone)
    yield from changed("patch-added", f"patches{where} are new", fresh)
    edited = (name for name in after if before.get(name, after[name]) != after[name])
    yield from changed("patch-changed", f"patches{where} have changed", edited)
    before, after = (
        {"ROCm": side.sdk.rocm, **{each.name: each.version for each in side.sdk.packages}}
        for side in (old, new)
    )
    moves = (
        f"{name} {before.get(name) or '(none)'} -> {after.get(name) or '(none)'}"
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
    )
    yield from changed("sdk-changed", f"the SDK{where} has other packages", moves)


# Which artifact of one release is which of the other, and how the two differ.

_DEPTH = Depth(verify=False, nested_archives=True)
_VERSION = re.compile(r"[-_]v?\d[\w+~-]*(\.\d[\w+~-]*)*")
_NOTABLE_GROWTH, _ALARMING_GROWTH = 0.01, 0.25


@dataclass(frozen=True)
class _Placed:
    product: Product
    # From the folder that was named: rocm7.2, say.
    directory: Path

    @property
    def flavour(self) -> str:
        return flavour_of(self.product.artifacts[0])

    @property
    def identity(self) -> tuple[object, ...]:
        package, path = self.product.package, self.product.artifacts[0].path
        unversioned = "" if package.format == "folder" else _VERSION.sub("", path.name)
        return self.directory, package.format, package.is_source, package.source or unversioned


def compare(old: Path, new: Path) -> list[DiffFinding]:
    olds, news = _read(old), _read(new)
    lost: list[_Placed] = []
    added: list[_Placed] = []
    if old.is_dir() and new.is_dir():
        pairs, lost, added = match(
            olds,
            news,
            lambda each: (each.identity, each.product.tag, each.flavour),
            # A wheel for another Python is no successor, but one for another glibc is.
            lambda each: (each.identity, *each.flavour.split("-")[-3:-1]),
        )
    elif len(olds) == len(news) == 1:
        pairs = [(olds[0], news[0])]
    else:
        raise BadInputError(
            f"{old if old.is_dir() else new} holds several artifacts",
            "Name two artifacts, or two folders.",
        )
    found = [(each, change("artifact-lost", f"{new} has nothing in its place")) for each in lost]
    found += [(each, change("artifact-added", "it is new")) for each in added]
    for before, after in pairs:
        found += [(after, each) for each in dict.fromkeys(_compare(before.product, after.product))]
    return [replace(each, file=placed.product.name) for placed, each in found]


def _read(path: Path) -> list[_Placed]:
    products = read_products([path], _DEPTH)
    if path.is_dir() and all(p.package.format == "folder" and not p.binaries for p in products):
        raise BadInputError(f"{path} holds no package and no binary")
    return [
        _Placed(product, own.parent.relative_to(path) if own != path else Path())
        for product in products
        for own in [product.artifacts[0].path]
    ]


def _compare(old: Product, new: Product) -> Iterator[DiffFinding]:
    known = {each.message for each in check_readable(old.binaries, "error")}
    for each in check_readable(new.binaries, "error"):
        lost = change("gpu-code-unreadable", f"{each.message}, so it can't be compared")
        yield replace(lost, severity="warning") if each.message in known else lost
    if parts := sorted({*old.absent_parts, *new.absent_parts}):
        text = "its GPU code may be in packages that were not named, so it can't be compared"
        yield replace(change("gpu-code-unreadable", text, parts), severity="warning")
    if len(old.artifacts) > 1 or len(new.artifacts) > 1:
        before, after = ({each.package.name for each in side.artifacts} for side in (old, new))
        yield from changed("artifact-lost", "packages are gone", sorted(before - after))
        yield from changed("artifact-added", "packages are new", sorted(after - before))
    for earlier, later in _pair_builds(old, new):
        if earlier and later:
            yield from compare_builds(earlier, later, old.files, new.files)
        elif earlier:
            yield change("rocm-lost", f"the build for ROCm {earlier.label or old.tag} is gone")
        elif later:
            yield change("rocm-added", f"the build for ROCm {later.label or new.tag} is new")
    yield from compare_records(old, new)
    size, new_size = (sum(each.size for each in side.artifacts) for side in (old, new))
    if size and abs(growth := new_size / size - 1) >= _NOTABLE_GROWTH:
        text = f"its size went from {size:,} to {new_size:,} bytes ({growth:+.0%})"
        yield change("size-changed", text, warns=growth > _ALARMING_GROWTH)


def _pair_builds(old: Product, new: Product) -> list[tuple[RocmBuild | None, RocmBuild | None]]:
    if len(old.builds) == len(new.builds) == 1:
        return [(old.builds[0], new.builds[0])]
    pairs, lost, added = match(
        [(build.label or old.tag, build) for build in old.builds],
        [(build.label or new.tag, build) for build in new.builds],
        lambda each: each[0],
        lambda each: each[1].needs.sonames,
    )
    return [
        *((before, after) for (_, before), (_, after) in pairs),
        *((build, None) for _, build in lost),
        *((None, build) for _, build in added),
    ]
