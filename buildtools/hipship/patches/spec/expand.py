"""Asking rpmspec what a spec says, on any distro."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hipship.base import process
from hipship.base.errors import BadInputError, MachineError
from hipship.patches.spec.sed_command import LINE_MARK

# In what `expand` returns, these stand for the spec's folder and rpm's build folder.
SOURCES = "/hipship-sources"
BUILD = "/hipship-build"

SECTION = re.compile(
    r"%(prep|conf|build|install|check|clean|files|changelog|package|description|patchlist"
    r"|sourcelist|generate_buildrequires|(pre|post)(un|trans)?)(\s|$)"
)
_DEPENDENCY = re.compile(
    r"\s*((Build)?(Requires|Conflicts)|Provides|Obsoletes|Recommends|Suggests|Supplements"
    r"|Enhances|Exclu(sive|de)Arch)(\(.*\))?\s*:[^\\]*$",
    re.IGNORECASE,
)
_SED = re.compile(r"(?<![\w./-])(sed|%\{?__sed\}?|(/usr)?/bin/sed)(?=\s)")
_MATTERS = re.compile(r"\s*(%(if|el|endif|bcond|(auto)?patch|(auto)?setup|include)|patch)", re.I)
# rpm runs /bin/sh, which on Fedora is bash: `%(c=%{commit}; echo ${c:0:7})`.
_BASHISM = re.compile(r"%\(([^()']*\$\{\w+[:/][^()']*)\)")
_FORGE = "forgeautosetup(z:vNS:p:) %autosetup %{-N} %{-S} %{-p}"
_MOST_REPAIRS = 100


def expand(spec: Path, text: str, sources: Path, flags: Sequence[str]) -> str:
    """Lines that need the distro's own macros, and have no bearing on patches, are left out."""
    lines = _prepared(text)
    with tempfile.TemporaryDirectory(prefix="hipship-") as scratch:
        # rpm puts these paths into shell commands unquoted.
        link, copy = Path(scratch, "sources"), Path(scratch, "copy.spec")
        link.symlink_to(sources.resolve())
        macros = [f"_sourcedir {link}", f"_builddir {BUILD}", _FORGE]
        command = [_rpmspec(), "--parse", *(f"--define={macro}" for macro in macros), *flags]
        for _ in range(_MOST_REPAIRS):
            copy.write_text("\n".join(lines) + "\n", encoding="utf-8")
            result = process.run([*command, copy])
            if result.ok:
                return result.stdout.replace(str(link), SOURCES)
            place = re.search(r"^error: (?:.*?: )?line (\d+): (.*)", result.stderr, re.MULTILINE)
            index = int(place[1]) - 1 if place else len(lines)
            if index >= len(lines) or "%" not in lines[index] or _MATTERS.match(lines[index]):
                break
            lines[index] = ""
    errors = re.findall(r"(?m)^error: (.*)", result.stderr) or result.stderr.splitlines()
    cause = " ".join(errors[:3]).replace(str(copy), spec.name).replace(str(link), str(sources))
    raise BadInputError(
        f"{spec}: rpmspec can't read it: {cause}",
        "If it needs a macro of its distro, give it: --define 'fedora 42'.",
    )


def _rpmspec() -> str:
    try:
        return process.tool("rpmspec")
    except MachineError as error:
        remedy = "Install rpm-build on Fedora, or rpm on Debian or Ubuntu."
        raise MachineError(error.message, remedy) from error


def _prepared(text: str) -> list[str]:
    lines, section = [], ""
    for number, line in enumerate(text.split("\n"), start=1):
        section = start[1] if (start := SECTION.match(line)) else section
        if section == "changelog":
            break
        line = _BASHISM.sub(r"%(bash -c '\1')", line)
        if section == "prep":
            line = _SED.sub(rf"\1 {LINE_MARK}{number}", line)
        lines.append("" if section in ("", "package") and _DEPENDENCY.match(line) else line)
    return lines
