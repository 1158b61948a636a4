"""Reads the patches and edits of a spec's %prep in order, as rpmspec expands them."""

import posixpath
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hipship.patches.patch import BASENAMES, DIRECTORY, REMOVE_EMPTY, Patch, read_patch
from hipship.patches.series import Series
from hipship.patches.spec.sed import LINE_MARK, Sed, ShellWord, read_sed, split_statements
from hipship.util import process
from hipship.util.errors import BadInputError, MachineError, did_you_mean, unknown_name
from hipship.util.files import read_user_text

# Placeholders for the spec's directory and rpm's build directory, in the expanded spec.
_SOURCES = "/hipship-sources"
_BUILD = "/hipship-build"
_SECTION = re.compile(
    r"%(prep|conf|build|install|check|clean|files|changelog|package|description|patchlist"
    r"|sourcelist|generate_buildrequires|(pre|post)(un|trans)?)(\s|$)"
)
_DEPENDENCY = re.compile(
    r"\s*((Build)?(Requires|Conflicts)|Provides|Obsoletes|Recommends|Suggests|Supplements"
    r"|Enhances|Exclu(sive|de)Arch)(\(.*\))?\s*:[^\\]*$",
    re.IGNORECASE,
)
_SED = re.compile(r"(?<![\w./-])(sed|%\{?__sed\}?|(/usr)?/bin/sed)(?=\s)")
_AFFECTS_PATCHES = re.compile(
    r"\s*(%(if|el|endif|bcond|(auto)?patch|(auto)?setup|include)|patch)", re.I
)
# rpm runs /bin/sh, which on Fedora is bash: `%(c=%{commit}; echo ${c:0:7})`.
_BASHISM = re.compile(r"%\(([^()']*\$\{\w+[:/][^()']*)\)")
_FORGE = "forgeautosetup(z:vNS:p:) %autosetup %{-N} %{-S} %{-p}"
_MAX_DROPPED_LINES = 100
_BCOND = re.compile(r"%\{?bcond(?:_with|_without)?\s+(\w+)|%(?:global|define)\s+with_(\w+)")
_PATCH_TOOL = re.compile(r"(?:^| )(?:\S*/)?(g?patch|git apply|git am|quilt import)(?: |$)")
_KEYWORDS = {"if", "then", "else", "elif", "do", "!", "{", "}", "("}
_FILE_CREATORS = {
    "cp",
    "mv",
    "ln",
    "install",
    "tar",
    "unzip",
    "rpmuncompress",
    "cat",
    "echo",
    "touch",
}


@dataclass(frozen=True)
class Spec:
    file: Path
    text: str
    series: Series
    steps: list[Patch | Sed]
    # Named by a Patch tag that is in force, and never applied.
    unapplied: list[str]


def read_spec(
    file: Path,
    sources: Path | None = None,
    enable: Sequence[str] = (),
    disable: Sequence[str] = (),
    defines: Sequence[str] = (),
) -> Spec:
    """Read a spec's %prep. The patch files are in `sources`, by default beside the spec."""
    text, directory = read_user_text(file), sources or file.parent
    known = declared_conditions(text)
    flags = [f"--define={define}" for define in defines]
    for flag, names in (("--with", enable), ("--without", disable)):
        for name in names:
            if name not in known and "%include" not in text:
                raise BadInputError(f"{flag}: {unknown_name('condition', name, known)} ({file})")
            flags += [flag, name]
    sections = _sections(_expand(file, text, directory, flags))
    steps = list(_PrepReader(file, directory).steps("\n".join(sections.get("prep", []))))
    patches = [step for step in steps if isinstance(step, Patch)]
    series = Series(directory, patches, file, is_spec=True)
    if twice := next((name for name in series.names if series.names.count(name) > 1), None):
        raise BadInputError(f"{file}: %prep applies {twice} twice")
    preamble = "\n".join([*sections[""], *sections.get("package", [])])
    tagged = re.findall(r"(?im)^\s*patch\d*\s*:\s*(\S+)", preamble)
    tagged += [line.strip() for line in sections.get("patchlist", []) if line.strip()]
    declared = [posixpath.basename(url) for url in tagged if not url.startswith("#")]
    return Spec(file, text, series, steps, [name for name in declared if name not in series.names])


def declared_conditions(text: str) -> list[str]:
    code = re.sub(r"(?m)^\s*#.*", "", text)
    return list(dict.fromkeys(one or other for one, other in _BCOND.findall(code)))


def _expand(spec: Path, text: str, sources: Path, flags: Sequence[str]) -> str:
    """Expand a spec with rpmspec, dropping lines that need distro macros but affect no patch."""
    lines = _prepared(text)
    with tempfile.TemporaryDirectory(prefix="hipship-") as scratch:
        # rpm puts these paths into shell commands unquoted.
        link, copy = Path(scratch, "sources"), Path(scratch, "copy.spec")
        link.symlink_to(sources.resolve())
        macros = [f"_sourcedir {link}", f"_builddir {_BUILD}", _FORGE]
        command = [_rpmspec(), "--parse", *(f"--define={macro}" for macro in macros), *flags]
        for _ in range(_MAX_DROPPED_LINES):
            copy.write_text("\n".join(lines) + "\n", encoding="utf-8")
            result = process.run([*command, copy])
            if result.ok:
                return result.stdout.replace(str(link), _SOURCES)
            place = re.search(r"^error: (?:.*?: )?line (\d+): (.*)", result.stderr, re.MULTILINE)
            index = int(place[1]) - 1 if place else len(lines)
            if (
                index >= len(lines)
                or "%" not in lines[index]
                or _AFFECTS_PATCHES.match(lines[index])
            ):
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
        return process.find_program("rpmspec")
    except MachineError as error:
        remedy = "Install rpm-build on Fedora, or rpm on Debian or Ubuntu."
        raise MachineError(error.message, remedy) from error


def _prepared(text: str) -> list[str]:
    """Return the spec's lines without dependencies and changelog, and with each sed marked."""
    lines, section = [], ""
    for number, line in enumerate(text.split("\n"), start=1):
        if start := _SECTION.match(line):
            section = start[1]
        if section == "changelog":
            break
        line = _BASHISM.sub(r"%(bash -c '\1')", line)
        if section == "prep":
            line = _SED.sub(rf"\1 {LINE_MARK}{number}", line)
        lines.append("" if section in ("", "package") and _DEPENDENCY.match(line) else line)
    return lines


def _sections(expanded: str) -> dict[str, list[str]]:
    sections: dict[str, list[str]] = {"": []}
    current = sections[""]
    for line in expanded.split("\n"):
        if start := _SECTION.match(line):
            current = sections.setdefault(start[1], [])
        else:
            current.append(line)
    return sections


@dataclass
class _PrepReader:
    """Follows %prep through its directory changes. The tree is the one that %setup enters."""

    spec: Path
    sources: Path
    root: str = _BUILD
    directories: list[str] = field(default_factory=lambda: [_BUILD])
    # The last path that `rm` removed. %setup removes the source directory, then enters it.
    removed: str = ""
    created: set[str] = field(default_factory=set)

    def steps(self, script: str) -> Iterator[Patch | Sed]:
        # How %patch feeds a compressed patch.
        script = re.sub(r"\{ (.*) \|\| echo patch_fail ; \}", r"\1", script)
        for words in split_statements(script):
            while words and words[0].text in _KEYWORDS:
                if words.pop(0).text == "(":
                    self.directories.append(self.directories[-1])
            if words and (step := self._read_statement(words)):
                yield step
            texts = [word.text for word in words]
            if texts[-1:] == [")"] and "(" not in texts and len(self.directories) > 1:
                self.directories.pop()

    def _read_statement(self, words: list[ShellWord]) -> Patch | Sed | None:
        """Return the patch or sed that a statement runs, and note its effect on later ones."""
        program, *arguments = texts = [word.text for word in words]
        program = posixpath.basename(program)
        if program == "echo" and (missing := re.match("Cannot read (.*)", " ".join(arguments))):
            self._patch_file(missing[1])
        if program in ("cd", "pushd", "popd"):
            operands = [word for word in arguments if word == "-" or not word.startswith("-")]
            self._change_directory(program, operands[0] if operands else "")
        elif program == "rm" and self.root == _BUILD:
            self.removed = texts[-1]
        elif sed := read_sed(words, str(self.spec), self._cwd, self.created):
            return replace(sed, may_need_new_files=bool(self.created))
        elif (tool := _PATCH_TOOL.search(" ".join(texts))) and program != "echo":
            files = [text for text in texts if text.startswith(f"{_SOURCES}/")]
            if files:
                return self._patch(files[0], tool[1], tool.string[tool.end() - 1 :])
        elif program.startswith("%"):
            self.created.add(program)
        elif program in _FILE_CREATORS and self.root != _BUILD:
            is_message = program == "echo" and not {">", ">>"} & set(arguments)
            if not is_message:
                self.created.update(map(posixpath.basename, arguments))
        return None

    def _change_directory(self, program: str, target: str) -> None:
        if program == "popd" or target == "-":
            self.directories = self.directories[:-1] or self.directories
            return
        directory = posixpath.normpath(posixpath.join(self.directories[-1], target))
        self.directories.append(directory)
        if self.root == _BUILD and target == self.removed:
            self.root = directory

    @property
    def _cwd(self) -> str | None:
        """The current directory relative to the tree, or None if it is outside or unknown."""
        relative = posixpath.relpath(self.directories[-1], self.root)
        return None if relative.startswith("..") or "$" in relative else relative

    def _patch_file(self, path: str) -> Path:
        file = self.sources / posixpath.basename(path)
        if not file.is_file():
            hint = did_you_mean(file.name, [other.name for other in self.sources.glob("*.patch")])
            raise BadInputError(
                f"{self.spec}: there is no patch {file.name!r} in {self.sources}; {hint}",
                "If the patches lie in another directory, name it with --series.",
            )
        return file

    def _patch(self, path: str, tool: str, arguments: str) -> Patch:
        """Read a patch file, with the options that its command line gives it."""

        def value(flag: str) -> str:
            values = re.findall(rf" (?:{flag})[ =]?([^\s=]+)", arguments)
            return str(values[-1]) if values else ""

        file, strip, fuzz = self._patch_file(path), value("-p|--strip"), value("-F|--fuzz")
        if self._cwd is None:
            raise BadInputError(f"{self.spec}: {file.name} is applied outside the unpacked source")
        options = []
        if strip.isdecimal():
            options.append(f"-p{strip}")
        elif tool.endswith("patch"):
            options.append(BASENAMES)
        options += [flag for flag in ("-R", REMOVE_EMPTY) if flag in arguments.split()]
        if fuzz.isdecimal() and int(fuzz):
            options.append(f"-F{fuzz}")
        directory = posixpath.normpath(posixpath.join(self._cwd, value("-d|--directory")))
        if directory != ".":
            options.append(DIRECTORY + directory)
        return read_patch(file, file.name, options, None)
