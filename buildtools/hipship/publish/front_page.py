"""The page for people: each ROCm version, with the command that installs from its index."""

import re
from collections.abc import Sequence
from html import escape
from itertools import groupby
from pathlib import Path
from urllib.parse import quote

from hipship.matrix.manifest import SBOM_SUFFIX
from hipship.publish.ledger import LedgerEntry
from hipship.publish.offers import Offer
from hipship.publish.simple import GENERATOR
from hipship.recipe.wheels import ALL_GROUPS, UNIVERSAL

_UNKNOWN_URL = "URL-OF-THE-SITE/"

# A site that was not told its address learns it from the browser, in a form that needs no quotes.
_SCRIPT = r"""
const escaped = (sign) => "%" + sign.charCodeAt(0).toString(16);
const site = new URL(".", location.href).href.replace(/[!$&'()*;|]/g, escaped);
for (const place of document.querySelectorAll(".site")) place.textContent = site;
"""


def front_page(offers: Sequence[Offer], url: str | None) -> str:
    projects = list(dict.fromkeys(offer.first.project for offer in offers))
    title = escape(", ".join(projects) if len(projects) <= 3 else "Python packages")
    summary = escape(offers[0].first.summary) if len(projects) == 1 else ""
    sections = (
        _section(index, list(listed), url or _UNKNOWN_URL)
        for index, listed in groupby(offers, lambda offer: offer.first.index)
    )
    return "\n".join(
        [
            f'<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n{GENERATOR}',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            '<link rel="icon" href="data:,">',
            f"<title>{title}</title>",
            f"<style>\n{Path(__file__).with_name('front_page.css').read_text()}</style>",
            f"</head>\n<body>\n<h1>{title}</h1>",
            *([f"<p>{summary}</p>"] if summary else []),
            '<p class="quiet">Take the index of your ROCm: <code>hipconfig --version</code> or '
            "<code>torch.version.hip</code> tells which that is. "
            "With uv, write <code>uv pip install</code>.</p>",
            *sections,
            *([] if url else [f"<script>{_SCRIPT}</script>"]),
            "</body>\n</html>\n",
        ]
    )


def _section(index: str, offers: Sequence[Offer], url: str) -> str:
    heading = re.sub("^rocm", "ROCm ", re.sub("^cuda", "CUDA ", index))
    if index.startswith(UNIVERSAL):
        heading = f"{index.capitalize()}: one wheel for several ROCm versions"
    body = "\n".join(_offer(offer, url) for offer in offers)
    return f'<section id="{escape(index)}">\n<h2>{escape(heading)}</h2>\n{body}\n</section>'


def _offer(offer: Offer, url: str) -> str:
    first = offer.first
    smaller = f"in place of [{ALL_GROUPS}], any of {', '.join(f'[{g}]' for g in first.groups)}"
    facts = {
        "ROCm": escape(", ".join(first.rocm)),
        "GPUs": escape(" ".join(first.archs)),
        "Groups": escape(smaller) if first.groups else "",
        "Features": escape(", ".join(first.features)),
        "Python": escape(first.requires_python or ""),
        "Files": "<br>".join(
            [
                *map(_file, offer.files),
                f'<a href="{quote(f"{first.index}/{first.project}/")}">every version</a>',
            ]
        ),
    }
    rows = "".join(f"<dt>{name}</dt><dd>{text}</dd>" for name, text in facts.items() if text)
    command = escape(offer.command(url))
    command = command.replace(_UNKNOWN_URL, f'<span class="site">{_UNKNOWN_URL}</span>')
    return f"<pre>{command}</pre>\n<dl>{rows}</dl>"


def _file(file: LedgerEntry) -> str:
    size = f"{file.size / 1e6:.1f} MB" if file.size >= 1e5 else f"{file.size / 1e3:.0f} kB"
    sbom = f', <a href="{quote(file.path + SBOM_SUFFIX)}">SBOM</a>' if file.has_sbom else ""
    return f'<a href="{quote(file.path)}">{escape(file.filename)}</a> ({size}{sbom})'
