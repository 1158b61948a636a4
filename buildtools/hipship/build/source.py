"""Lists and hashes the project's source, as builds and tests get it."""

import json
from collections.abc import Collection
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from hipship.artifacts.manifest import SBOM_SUFFIX, SUFFIX
from hipship.config.loader import Recipe
from hipship.util import progress
from hipship.util.cache import Cache
from hipship.util.errors import BadInputError, join_names
from hipship.util.source_tree import Tree, scan_tree, scan_unpacked

# The journal of a run, in a directory with that run's logs.
JOURNAL_NAME = "hipship-results.jsonl"
# The record of what `hipship index` has published, at the top of the site.
LEDGER_NAME = "hipship-index.json"
_MANIFEST_ENDINGS = (f".whl{SUFFIX}", f".deb{SUFFIX}")


def scan_source(recipe: Recipe, cache: Cache) -> Tree:
    """List and hash the source, less hipship's output. Raise if a submodule or file is absent."""
    if recipe.is_fetched:
        tree = scan_unpacked(recipe.source)
    else:
        # The files that this run's output is redirected to are not source.
        redirected = [Path(f"/proc/self/fd/{descriptor}") for descriptor in (1, 2)]
        tree = scan_tree(recipe.source, [cache.root, *redirected])
    for name, path in recipe.additions.items():
        tree = tree.plus(name, path)
    omit = recipe.config.package.omit
    if absent := sorted(tree.listing.absent - _matching(tree.listing.absent, omit)):
        raise BadInputError(
            f"{recipe.source} lacks {join_names(absent)}: "
            "a submodule or file that is not checked out",
            "Run `git submodule update --init --recursive`, or `git sparse-checkout disable`. "
            "If the project builds without it, name it in package.omit.",
        )
    if withheld := sorted(tree.listing.withheld - _matching(tree.listing.withheld, omit)):
        progress.note(
            f"left {join_names(withheld)} out of the source: "
            "hidden files and outward links count only after `git add`"
        )
    return tree.without(_matching(tree.entries, omit) | _written_by_hipship(tree))


def _matching(names: Collection[str], patterns: list[str]) -> set[str]:
    """Return the names that a pattern matches, or that are in a directory that one matches."""
    return {
        name for pattern in patterns for name in names if fnmatchcase(f"{name}/", f"{pattern}/*")
    }


def _written_by_hipship(tree: Tree) -> set[str]:
    """Return the artifacts, saved results and published sites that git does not track."""
    files, directories = set(), []
    for name in tree.entries:
        artifact, last = name.removesuffix(SUFFIX), name.rpartition("/")[2]
        directory = name.removesuffix(last)
        if name.endswith(_MANIFEST_ENDINGS) or (
            name.endswith(SUFFIX) and artifact + SBOM_SUFFIX in tree.entries
        ):
            files |= {artifact, name, artifact + SBOM_SUFFIX}
        elif last == JOURNAL_NAME and directory:
            directories.append(directory)
        elif last == LEDGER_NAME:
            files |= {name, f"{directory}index.html"}
            # A site may share a directory, such as docs/. `index` reports a damaged ledger.
            with suppress(OSError, ValueError, LookupError, TypeError):
                published = json.loads((tree.directory / name).read_bytes())["files"]
                directories += {f"{directory}{entry['index']}/" for entry in published}
    inside = tuple(directories)
    files.update(name for name in tree.entries if name.startswith(inside))
    return files - tree.listing.tracked
