"""A project's licence and its holders, and who packages it."""

import os
import re
import shutil
from pathlib import Path

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

from hipship.base.files import read_user_text
from hipship.base.git import Git
from hipship.scaffold.init.project import Project

UNKNOWN_LICENCE = "LicenseRef-Unknown"
# By a phrase of its text. The first that fits counts, so one that quotes another comes before it.
_LICENCES = {
    "Apache-2.0 WITH LLVM-exception": r"apache license v2\.0 with llvm exceptions",
    "MPL-2.0": r"^.{0,200}mozilla public license,? (version|v\.) 2\.0",
    "AGPL-3.0-only": r"^.{0,400}gnu affero general public license version 3",
    "LGPL-3.0-only": r"^.{0,400}gnu lesser general public license version 3",
    "LGPL-2.1-only": r"^.{0,400}gnu lesser general public license version 2\.1",
    "GPL-3.0-only": r"^.{0,400}gnu general public license version 3",
    "GPL-2.0-only": r"^.{0,400}gnu general public license version 2",
    "Apache-2.0": r"^.{0,600}apache license,? version 2\.0",
    "BSL-1.0": r"boost software license",
    "NCSA": r"deal with the software without restriction",
    "MIT": r"permission is hereby granted, free of charge",
    "BSD-3-Clause": r"redistribution and use in source and binary forms.*endorse or promote",
    "BSD-2-Clause": r"redistribution and use in source and binary forms",
    "Unlicense": r"free and unencumbered software released into the public domain",
}
_HOLDER = re.compile(r"(?im)^[\W_]*copyright\s+(?:\(c\)\s*|©\s*)?(\d{4}.*)")


def read_credits(project: Project) -> None:
    places = [
        project.directory,
        *(p for p in project.directory.parents if p.is_relative_to(project.source)),
    ]
    files = (file for place in places for file in sorted(place.iterdir()) if file.is_file())
    project.license_file = next(
        (f for f in files if re.match(r"(?i)licen[cs]e|copying", f.name)), None
    )
    text = read_user_text(project.license_file) if project.license_file else ""
    tag = re.search(r"SPDX-License-Identifier: *(.+)", text)
    flat = " ".join(text.lower().split())
    known = (name for name, phrase in _LICENCES.items() if re.search(phrase, flat))
    project.license = _spdx(project.license) or _spdx(tag[1] if tag else "")
    project.license = project.license or next(known, UNKNOWN_LICENCE)
    # The GPL's own text is the Free Software Foundation's.
    holders = (each.strip() for each in _HOLDER.findall(text) if "Free Software F" not in each)
    project.holders = list(dict.fromkeys(holders))[:10]
    name = os.environ.get("DEBFULLNAME") or ask_git(project.directory, "config", "user.name")
    email = os.environ.get("DEBEMAIL") or ask_git(project.directory, "config", "user.email")
    if address := re.search(r"[\w.+-]+@[\w-]+(\.[\w-]+)+", email):
        name = " ".join(re.sub(r"[<>,%\"\\]", " ", name or email.partition("<")[0]).split())
        project.maintainer = f"{name or 'Maintainer'} <{address[0]}>"


def ask_git(directory: Path, *arguments: str) -> str:
    return Git(directory).attempt(*arguments).stdout.strip() if shutil.which("git") else ""


def _spdx(text: str) -> str:
    try:
        return canonicalize_license_expression(text) if text else ""
    except InvalidLicenseExpression:
        return ""
