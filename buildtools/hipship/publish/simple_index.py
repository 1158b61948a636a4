"""Renders the pages that installers read: PEP 503 HTML and PEP 691 JSON, with PEP 658 metadata."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from urllib.parse import quote

from hipship.publish.ledger import LedgerEntry, group_by_index
from hipship.util.templates import render_template

# Version 1.1 has PEP 700's sizes and versions.
_API_VERSION = "1.1"
_html_page = partial(render_template, __package__, "simple_index.html", api_version=_API_VERSION)


def index_pages(entries: Sequence[LedgerEntry]) -> Iterator[tuple[str, str]]:
    """Yield the path and text of each page, before any page that links to it."""
    for index, projects in group_by_index(entries).items():
        for name, files in projects.items():
            versions = list(dict.fromkeys(file.version for file in files))
            as_json = _json_page(name=name, versions=versions, files=list(map(_as_json, files)))
            yield f"{index}/{name}/index.html", _html_page(title=name, projects=[], files=files)
            yield f"{index}/{name}/index.json", as_json
        yield f"{index}/index.html", _html_page(title=index, projects=projects, files=[])
        yield f"{index}/index.json", _json_page(projects=[{"name": name} for name in projects])


def is_own_page(data: bytes) -> bool:
    """Return whether hipship wrote this HTML or JSON page."""
    is_own_html = b'<meta name="generator" content="hipship">' in data
    return is_own_html or data.startswith(b'{\n "meta": {\n  "api-version": ')


def _as_json(file: LedgerEntry) -> dict[str, object]:
    # dist-info-metadata is left out: as a table, it crashes pip from 22.3 to 23.1.
    fields: dict[str, object] = {
        "filename": file.filename,
        "url": quote(file.filename),
        "hashes": {"sha256": file.sha256},
        "size": file.size,
        "core-metadata": {"sha256": file.metadata_sha256} if file.is_wheel else False,
    }
    if file.requires_python:
        fields["requires-python"] = file.requires_python
    return fields


def _json_page(**fields: object) -> str:
    return json.dumps({"meta": {"api-version": _API_VERSION}, **fields}, indent=1) + "\n"
