"""The pages that installers read: PEP 503's HTML and PEP 691's JSON, with PEP 658's metadata."""

import json
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from itertools import groupby
from urllib.parse import quote

from hipship.publish.ledger import LedgerEntry

# With PEP 700's sizes and versions.
_API_VERSION = "1.1"
GENERATOR = '<meta name="generator" content="hipship">'
_JSON_OPENING = b'{\n "meta": {\n  "api-version": '


def index_pages(entries: Sequence[LedgerEntry]) -> Iterator[tuple[str, str]]:
    """Each path and its text, a page before any that links to it. `entries` are in order."""
    for index, of_index in groupby(entries, lambda entry: entry.index):
        projects = {name: list(each) for name, each in groupby(of_index, lambda e: e.project)}
        for name, files in projects.items():
            versions = list(dict.fromkeys(file.version for file in files))
            as_json = {"name": name, "versions": versions, "files": list(map(_as_json, files))}
            yield f"{index}/{name}/index.html", _html(name, list(map(_as_link, files)))
            yield f"{index}/{name}/index.json", _json(as_json)
        yield f"{index}/index.html", _html(index, [_link(n, {"href": f"{n}/"}) for n in projects])
        yield f"{index}/index.json", _json({"projects": [{"name": name} for name in projects]})


def is_own_page(data: bytes) -> bool:
    """Whether hipship wrote this page, in either form."""
    return GENERATOR.encode() in data or data.startswith(_JSON_OPENING)


def _as_link(file: LedgerEntry) -> str:
    metadata = file.metadata_sha256 and f"sha256={file.metadata_sha256}"
    attributes = {
        "href": f"{quote(file.filename)}#sha256={file.sha256}",
        "data-requires-python": file.requires_python,
        "data-core-metadata": metadata,
        # Its name before PEP 714, for older installers.
        "data-dist-info-metadata": metadata,
    }
    return _link(file.filename, attributes)


def _as_json(file: LedgerEntry) -> dict[str, object]:
    # No dist-info-metadata here: as a table, it crashes pip from 22.3 to 23.1.
    return {
        "filename": file.filename,
        "url": quote(file.filename),
        "hashes": {"sha256": file.sha256},
        "size": file.size,
        "core-metadata": {"sha256": file.metadata_sha256} if file.metadata_sha256 else False,
        **({"requires-python": file.requires_python} if file.requires_python else {}),
    }


def _link(text: str, attributes: Mapping[str, str | None]) -> str:
    listed = "".join(f' {name}="{escape(value)}"' for name, value in attributes.items() if value)
    return f"<a{listed}>{escape(text)}</a><br>\n"


def _html(title: str, links: Sequence[str]) -> str:
    return (
        f'<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n{GENERATOR}\n'
        f'<meta name="pypi:repository-version" content="{_API_VERSION}">\n'
        f"<title>{escape(title)}</title>\n</head>\n<body>\n<h1>{escape(title)}</h1>\n"
        f"{''.join(links)}</body>\n</html>\n"
    )


def _json(page: Mapping[str, object]) -> str:
    return json.dumps({"meta": {"api-version": _API_VERSION}, **page}, indent=1) + "\n"
