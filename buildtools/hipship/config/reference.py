"""The recipe reference, made from the model through its JSON schema."""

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
_TYPES = {"string": "text", "integer": "whole number"}


def reference() -> str:
    schema = json_schema()
    return "\n".join([_HEAD, *_sections("", "", schema, schema["$defs"])])


def _sections(path: str, title: str, table: Schema, models: Schema) -> Iterator[str]:
    rows = [
        (
            f"`{key}`",
            _type(field, models),
            _default(key, table),
            _meaning(field) or "Its keys are below.",
        )
        for key, field in table["properties"].items()
    ]
    rows = [("key", "type", "default", "meaning"), *rows]
    first, *others = (
        f"| {' | '.join(cell.replace('|', '&#124;') for cell in row)} |" for row in rows
    )
    about = [_meaning(table), ""] if path and "description" in table else []
    yield "\n".join(
        [f"## {title or 'Top level'}", "", *about, first, "|---" * 4 + "|", *others, ""]
    )
    for key, field in table["properties"].items():
        nested = list(_tables(f"{path}.{key}".lstrip("."), field, models))
        for name, is_list, model in nested:
            heading = f"`[[{name}]]`" if is_list else f"`[{name}]`"
            if nested[1:]:
                heading += f" with `{next(iter(model['properties']))}`"
            yield from _sections(name, heading, model, models)


def _tables(path: str, field: Schema, models: Schema) -> Iterator[tuple[str, bool, Schema]]:
    """Those that a key can hold, and whether it holds a list of them."""
    for choice in _choices(field, models):
        if "properties" in choice:
            yield path, False, choice
        elif "items" in choice:
            yield from ((name, True, it) for name, _, it in _tables(path, choice["items"], models))
        elif values := _values(choice):
            yield from _tables(f"{path}.NAME", values, models)


def _choices(field: Schema, models: Schema) -> Iterator[Schema]:
    for choice in field.get("anyOf") or field.get("oneOf") or ():
        yield from _choices(choice, models)
    if "$ref" in field:
        yield from _choices(models[field["$ref"].rpartition("/")[2]], models)
    elif field.get("type", "null") != "null":
        yield field


def _values(table: Schema) -> Schema | None:
    patterns: dict[str, Schema] = table.get("patternProperties", {})
    return next(iter(patterns.values()), None) or table.get("additionalProperties") or None


def _type(field: Schema, models: Schema) -> str:
    def name(choice: Schema) -> str:
        if listed := choice.get("enum") or ("const" in choice and [choice["const"]]):
            return ", ".join(f"`{json.dumps(value)}`" for value in listed)
        if inner := choice.get("items") or _values(choice):
            kind, held = "list" if "items" in choice else "table", _type(inner, models)
            held = "tables" if held == "table" else held
            return f"{kind} of ({held})" if " or " in held else f"{kind} of {held}"
        return str({**_TYPES, "object": "table"}.get(choice["type"], choice["type"]))

    return " or ".join(dict.fromkeys(map(name, _choices(field, models))))


def _default(key: str, table: Schema) -> str:
    if key in table.get("required", ()):
        return "required"
    default = table["properties"][key].get("default")
    return "" if default in (None, "", [], {}) else f"`{json.dumps(default)}`"


def _meaning(field: Schema) -> str:
    """Outside code, nothing is markup."""
    parts = re.split(r"(`[^`]*`)", " ".join(field.get("description", "").split()))
    return "".join(
        part if part.startswith("`") else re.sub(r"[*<]", r"\\\g<0>", part) for part in parts
    )
