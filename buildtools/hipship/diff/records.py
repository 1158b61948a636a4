"""What only manifests tell: features, patches and SDK packages."""

from collections.abc import Iterator, Mapping

from hipship.audit.products import Product
from hipship.base.files import sha256_of
from hipship.diff.changes import DiffFinding, change, changed
from hipship.matrix.manifest import Manifest, SdkBuild, manifest_of, read_manifest


def compare_records(old: Product, new: Product) -> Iterator[DiffFinding]:
    olds, news = _records(old), _records(new)
    if not (olds and news):
        if olds or news or old.package.format not in ("file", "folder"):
            which = "the new one has" if olds else "the old one has" if news else "they have"
            text = f"{which} no manifest that fits: features, patches and SDK are not compared"
            yield change("no-manifest", text, warns=bool(olds))
    elif len(olds) == len(news) == 1:
        (before,), (after,) = olds.values(), news.values()
        yield from _compare(before, after, "")
    else:
        for sdk in (sdk for sdk in olds if sdk in news):
            yield from _compare(olds[sdk], news[sdk], f" for {sdk}")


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


def _compare(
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
