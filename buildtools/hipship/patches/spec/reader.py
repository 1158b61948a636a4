"""Reads the patches and edits of a spec's %prep in order, as rpmspec expands them."""

import posixpath
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hipship.patches.patch import BASENAMES, DIRECTORY, REMOVE_EMPTY, Patch, read_patch
from hipship.patches.series import Series
from hipship.patches.spec.sed import LINE_MARK, Sed, Word, read_sed, statements
from hipship.util import process
from hipship.util.errors import BadInputError, MachineError, did_you_mean, unknown
from hipship.util.files import read_user_text

# Asking rpmspec what a spec says, on any distro.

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


# The patches and edits of a spec's %prep, in order.

_BCOND = re.compile(r"%\{?bcond(?:_with|_without)?\s+(\w+)|%(?:global|define)\s+with_(\w+)")
_APPLIER = re.compile(r"(?:^| )(?:\S*/)?(g?patch|git apply|git am|quilt import)(?: |$)")
_KEYWORDS = {"if", "then", "else", "elif", "do", "!", "{", "}", "("}
_BRINGERS = {"cp", "mv", "ln", "install", "tar", "unzip", "rpmuncompress", "cat", "echo", "touch"}


@dataclass(frozen=True)
class Spec:
    file: Path
    text: str
    series: Series
    steps: list[Patch | Sed]
    # Named by a Patch tag that is in force, and never applied.
    unapplied: list[str]


def declared_conditions(text: str) -> list[str]:
    code = re.sub(r"(?m)^\s*#.*", "", text)
    return list(dict.fromkeys(one or other for one, other in _BCOND.findall(code)))


def read_spec(
    file: Path,
    sources: Path | None = None,
    enable: Sequence[str] = (),
    disable: Sequence[str] = (),
    defines: Sequence[str] = (),
) -> Spec:
    """The patches lie in `sources`, by default beside the spec."""
    text, directory = read_user_text(file), sources or file.parent
    known = declared_conditions(text)
    flags = [f"--define={define}" for define in defines]
    for flag, names in (("--with", enable), ("--without", disable)):
        for name in names:
            if name not in known and "%include" not in text:
                raise BadInputError(f"{flag}: {unknown('condition', name, known)} ({file})")
            flags += [flag, name]
    sections = _sections(expand(file, text, directory, flags))
    steps = list(_Prep(file, directory).steps("\n".join(sections.get("prep", []))))
    patches = [step for step in steps if isinstance(step, Patch)]
    series = Series(directory, patches, file, is_spec=True)
    if twice := next((name for name in series.names if series.names.count(name) > 1), None):
        raise BadInputError(f"{file}: %prep applies {twice} twice")
    preamble = "\n".join([*sections[""], *sections.get("package", [])])
    tagged = re.findall(r"(?im)^\s*patch\d*\s*:\s*(\S+)", preamble)
    tagged += [line.strip() for line in sections.get("patchlist", []) if line.strip()]
    declared = [posixpath.basename(each) for each in tagged if not each.startswith("#")]
    return Spec(file, text, series, steps, [name for name in declared if name not in series.names])


def _sections(expanded: str) -> dict[str, list[str]]:
    sections: dict[str, list[str]] = {"": []}
    current = sections[""]
    for line in expanded.split("\n"):
        if start := SECTION.match(line):
            current = sections.setdefault(start[1], [])
        else:
            current.append(line)
    return sections


@dataclass
class _Prep:
    """Follows %prep from folder to folder. The tree is the one that %setup enters."""

    spec: Path
    sources: Path
    root: str = BUILD
    directories: list[str] = field(default_factory=lambda: [BUILD])
    removed: str = ""
    brought: set[str] = field(default_factory=set)

    def steps(self, script: str) -> Iterator[Patch | Sed]:
        # How %patch feeds a compressed patch.
        script = re.sub(r"\{ (.*) \|\| echo patch_fail ; \}", r"\1", script)
        for words in statements(script):
            while words and words[0].text in _KEYWORDS:
                if words.pop(0).text == "(":
                    self.directories.append(self.directories[-1])
            if words and (step := self._follow(words)):
                yield step
            texts = [word.text for word in words]
            if texts[-1:] == [")"] and "(" not in texts and len(self.directories) > 1:
                self.directories.pop()

    def _follow(self, words: list[Word]) -> Patch | Sed | None:
        program, *arguments = texts = [word.text for word in words]
        program = posixpath.basename(program)
        if program == "echo" and (lost := re.match("Cannot read (.*)", " ".join(arguments))):
            self._patch_file(lost[1])
        if program in ("cd", "pushd", "popd"):
            self._change_directory(
                program, next((a for a in arguments if a[:1] != "-" or a == "-"), "")
            )
        elif program == "rm" and self.root == BUILD:
            self.removed = texts[-1]
        elif sed := read_sed(words, str(self.spec), self._inside, self.brought):
            return replace(sed, after_unpacking=bool(self.brought))
        elif (applier := _APPLIER.search(" ".join(texts))) and program != "echo":
            files = [text for text in texts if text.startswith(f"{SOURCES}/")]
            if files:
                return self._patch(files[0], applier[1], applier.string[applier.end() - 1 :])
        elif program.startswith("%"):
            self.brought.add(program)
        elif program in _BRINGERS and self.root != BUILD:
            is_message = program == "echo" and not {">", ">>"} & set(arguments)
            self.brought.update(() if is_message else map(posixpath.basename, arguments))
        return None

    def _change_directory(self, program: str, target: str) -> None:
        if program == "popd" or target == "-":
            self.directories = self.directories[:-1] or self.directories
            return
        directory = posixpath.normpath(posixpath.join(self.directories[-1], target))
        self.directories.append(directory)
        if self.root == BUILD and target == self.removed:
            self.root = directory

    @property
    def _inside(self) -> str | None:
        relative = posixpath.relpath(self.directories[-1], self.root)
        return None if relative.startswith("..") or "$" in relative else relative

    def _patch_file(self, path: str) -> Path:
        file = self.sources / posixpath.basename(path)
        if not file.is_file():
            hint = did_you_mean(file.name, [each.name for each in self.sources.glob("*.patch")])
            raise BadInputError(
                f"{self.spec}: there is no patch {file.name!r} in {self.sources}; {hint}",
                "If the patches lie in another folder, name it with --series.",
            )
        return file

    def _patch(self, path: str, applier: str, arguments: str) -> Patch:
        def value(flag: str) -> str:
            values = re.findall(rf" (?:{flag})[ =]?([^\s=]+)", arguments)
            return str(values[-1]) if values else ""

        file, strip, fuzz = self._patch_file(path), value("-p|--strip"), value("-F|--fuzz")
        if self._inside is None:
            raise BadInputError(f"{self.spec}: {file.name} is applied outside the unpacked source")
        options = [f"-p{strip}"] if strip.isdecimal() else [BASENAMES] * applier.endswith("patch")
        options += [flag for flag in ("-R", REMOVE_EMPTY) if flag in arguments.split()]
        options += [f"-F{fuzz}"] if fuzz.isdecimal() and int(fuzz) else []
        directory = posixpath.normpath(posixpath.join(self._inside, value("-d|--directory")))
        options += [DIRECTORY + directory] if directory != "." else []
        return read_patch(file, file.name, options, None)
