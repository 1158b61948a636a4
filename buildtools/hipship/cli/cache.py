"""`hipship cache`: shows the cache's size, and prunes it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hipship.cli import options, output
from hipship.prune.inventory import linked_kinds, list_entries, measure, sizes_of
from hipship.util.cache import Cache
from hipship.util.errors import BadInputError, join_names

if TYPE_CHECKING:
    from hipship.prune.removal import Outcome

_UNITS = "KMGT"

MaxSize = Annotated[
    str,
    options.option("--max-size", "SIZE", "The size to shrink to, such as 500M, 1.5GiB or 0."),
]

app = typer.Typer(no_args_is_help=True, help="Show the cache's size, and prune it.")


@app.command()
def size(as_json: options.Json = False) -> None:
    """Show the disk space that each kind of cache entry takes."""
    cache = options.open_cache()
    entries = list_entries(cache)
    by_kind = defaultdict(list)
    for entry, entry_size in zip(entries, sizes_of(measure(entries).values()), strict=True):
        by_kind[entry.kind.name].append(entry_size)
    rows = [(name, len(sizes), sum(sizes)) for name, sizes in by_kind.items()]
    rows.sort(key=lambda row: -row[2])
    total = sum(row[2] for row in rows)
    if as_json:
        kinds = [dict(zip(("name", "entries", "size"), row, strict=True)) for row in rows]
        output.print_json({**_cache_as_json(cache, total), "kinds": kinds})
        return
    if rows:
        table = [[name, str(count), _format_size(kind_size)] for name, count, kind_size in rows]
        output.print_table(["kind", "entries", "size"], [table])
        print()
    _print_summary(cache, f"The cache in {cache.root} takes {_format_size(total)}.")


@app.command()
def prune(max_size: MaxSize = "20G", as_json: options.Json = False) -> None:
    """Remove the least recently used entries, but none that a running build or a lock needs."""
    from hipship.prune import removal  # Slow to import.

    cache, limit = options.open_cache(), _parse_size(max_size)
    pruned = removal.prune(cache, limit, Path.cwd())
    freed = pruned.size_before - pruned.size
    if as_json:
        removed = list(map(_outcome_as_json, pruned.removed))
        kept = [{**_outcome_as_json(one), "reason": one.reason} for one in pruned.kept]
        result = {"max_size": limit, "freed": freed, "removed": removed, "kept": kept}
        output.print_json({**_cache_as_json(cache, pruned.size), **result})
        return
    _print_outcomes(["removed", "entries", "freed", "which"], pruned.removed)
    _print_outcomes(["kept", "entries", "size", "why"], pruned.kept)
    summary = f"Freed {_format_size(freed)}. The cache takes {_format_size(pruned.size)}"
    if pruned.size > limit:
        _print_summary(
            cache, f"{summary}: more than {_format_size(limit)}, but all of it must stay."
        )
    else:
        _print_summary(cache, f"{summary}, within the limit of {_format_size(limit)}.")


def _parse_size(text: str) -> int:
    """Return the bytes in a size. As for du, 1G and 1GiB are 1024³ bytes, and 1GB is 1000³."""
    match = re.fullmatch(
        r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20}) *([KMGT]I?)?(B?)", text.strip().upper()
    )
    if not match:
        raise BadInputError(
            f"--max-size: {text!r} is not a size", "Write it like 20G, 500M, 1.5GiB or 0."
        )
    number, unit, byte = match.groups()
    if not unit:
        return int(Fraction(number))
    base = 1000 if byte and "I" not in unit else 1024
    return int(Fraction(number) * base ** (_UNITS.index(unit[0]) + 1))


def _format_size(size: int) -> str:
    for power, unit in reversed(list(enumerate(_UNITS, start=1))):
        if size >= 1024**power:
            return f"{size / 1024**power:.1f} {unit}iB"
    return f"{size} B"


def _cache_as_json(cache: Cache, size: int) -> dict[str, object]:
    links = [kind.name for kind in linked_kinds(cache)]
    return {"path": str(cache.root), "size": size, "links": links}


def _outcome_as_json(outcome: "Outcome") -> dict[str, object]:
    entry = outcome.entry
    last_use = datetime.fromtimestamp(entry.last_use // 10**9, UTC).isoformat()
    return {
        "kind": entry.kind.name,
        "path": str(entry.path),
        "size": outcome.size,
        "used": last_use,
    }


def _print_outcomes(header: Sequence[str], outcomes: Sequence["Outcome"]) -> None:
    """Print a row for each kind and reason. Without a reason, a row names its SDKs."""
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[outcome.entry.kind.name, outcome.reason].append(outcome)
    rows = []
    for (kind, reason), group in sorted(groups.items()):
        names = [outcome.entry.path.name for outcome in group if outcome.entry.kind.is_named]
        total = _format_size(sum(outcome.size for outcome in group))
        rows.append([kind, str(len(group)), total, reason or join_names(names)])
    if rows:
        output.print_table(header, [rows])
        print()


def _print_summary(cache: Cache, summary: str) -> None:
    print(output.printable(summary))
    if links := [kind.name for kind in linked_kinds(cache)]:
        print(f"Symbolic links are neither counted nor pruned: {', '.join(links)}.")
