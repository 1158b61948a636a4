"""Which artifact of one release is which of the other, and how the two differ."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from hipship.audit.arch_checks import check_readable
from hipship.audit.model import Depth
from hipship.audit.products import Product, RocmBuild, flavour_of, read_products
from hipship.base.errors import BadInputError
from hipship.diff.binaries import compare_builds
from hipship.diff.changes import DiffFinding, change, changed
from hipship.diff.matching import match
from hipship.diff.records import compare_records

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
