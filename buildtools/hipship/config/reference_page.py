"""Generates the recipe's reference page from the model's JSON schema."""

import json
import re
from collections.abc import Iterator
from typing import Any

from hipship.config.model import json_schema

Schema = dict[str, Any]

_HEAD = """\
# Recipe reference

<!-- Made from the recipe model by `make generated`. Don't edit it. -->

Every key of `hipship.toml`. In a `pyproject.toml`, the tables are under `tool.hipship`.
Paths are relative to the recipe. A list of names can also be one string, with `;`, `,` or spaces
between them. [hipship.schema.json](../hipship.schema.json) gives editors completion and checks.

| table | explained, with examples, in |
|---|---|
| `package`, `build`, `overrides`, `features` | [Builds](builds.md), [Patches](patches.md) |
| `matrix`, `tiers` | [The matrix](matrix.md) |
| `sdk` | [SDKs](sdks.md) |
| `wheel` | [Wheels](wheels.md) |
| `audit` | [Audit](audit.md#waivers) |
| `test` | [Testing](testing.md) |
| `ci`, `slurm` | [CI pipelines](ci.md), [Slurm](slurm.md) |
"""
_TYPES = {"string": "text", "integer": "whole number", "object": "table"}


def reference() -> str:
    """Return the reference page of every recipe key, as Markdown."""
    schema = json_schema()
    return "\n".join([_HEAD, *_sections("", "Top level", schema, schema["$defs"])])


def _sections(path: str, title: str, table: Schema, models: Schema) -> Iterator[str]:
    """Yield the Markdown section for a TOML table, then one for each table nested in it."""
    lines = [f"## {title}", ""]
    if path and "description" in table:
        lines += [_meaning(table), ""]
    lines += ["| key | type | default | meaning |", "|---|---|---|---|"]
    for key, field in table["properties"].items():
        meaning = _meaning(field) or "Its keys are below."
        cells = [f"`{key}`", _type(field, models), _default(key, table), meaning]
        lines.append(f"| {' | '.join(cell.replace('|', '&#124;') for cell in cells)} |")
    yield "\n".join([*lines, ""])
    for key, field in table["properties"].items():
        nested = list(_tables(f"{path}.{key}".lstrip("."), field, models))
        for name, is_list, model in nested:
            heading = f"`[[{name}]]`" if is_list else f"`[{name}]`"
            if len(nested) > 1:
                heading += f" with `{next(iter(model['properties']))}`"
            yield from _sections(name, heading, model, models)


def _tables(path: str, field: Schema, models: Schema) -> Iterator[tuple[str, bool, Schema]]:
    """Yield (path, is an array of tables, schema) for each TOML table that a key can hold."""
    for choice in _choices(field, models):
        if "properties" in choice:
            yield path, False, choice
        elif "items" in choice:
            for name, _, model in _tables(path, choice["items"], models):
                yield name, True, model
        elif values := _values(choice):
            yield from _tables(f"{path}.NAME", values, models)


def _choices(field: Schema, models: Schema) -> Iterator[Schema]:
    """Yield the JSON schema of each type that a key can have, with `$ref` resolved."""
    for choice in field.get("anyOf") or field.get("oneOf") or ():
        yield from _choices(choice, models)
    if "$ref" in field:
        yield from _choices(models[field["$ref"].rpartition("/")[2]], models)
    elif field.get("type", "null") != "null":
        yield field


def _values(table: Schema) -> Schema | None:
    """Return the schema of the values in a table whose keys the user chooses."""
    patterns: dict[str, Schema] = table.get("patternProperties", {})
    return next(iter(patterns.values()), None) or table.get("additionalProperties") or None


def _type(field: Schema, models: Schema) -> str:
    def name(choice: Schema) -> str:
        if listed := [choice["const"]] if "const" in choice else choice.get("enum"):
            return ", ".join(f"`{json.dumps(value)}`" for value in listed)
        if inner := choice.get("items") or _values(choice):
            kind, held = "list" if "items" in choice else "table", _type(inner, models)
            held = "tables" if held == "table" else held
            return f"{kind} of ({held})" if " or " in held else f"{kind} of {held}"
        return str(_TYPES.get(choice["type"], choice["type"]))

    return " or ".join(dict.fromkeys(map(name, _choices(field, models))))


def _default(key: str, table: Schema) -> str:
    if key in table.get("required", ()):
        return "required"
    default = table["properties"][key].get("default")
    return "" if default in (None, "", [], {}) else f"`{json.dumps(default)}`"


def _meaning(field: Schema) -> str:
    """Return a key's description, with Markdown's characters escaped outside code."""
    parts = re.split(r"(`[^`]*`)", " ".join(field.get("description", "").split()))
    return "".join(
        part if part.startswith("`") else re.sub(r"[*<]", r"\\\g<0>", part) for part in parts
    )
