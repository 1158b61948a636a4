"""Reads the patches and `sed -i` edits in an RPM spec's %prep, and tries the edits on copies."""

import fnmatch
import getopt
import posixpath
import re
import shlex
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hipship.patches.findings import PatchFinding
from hipship.patches.patch import BASENAMES, DIRECTORY, REMOVE_EMPTY, Patch, read_patch
from hipship.patches.series import Series
from hipship.patches.snapshot import FileEntry, Snapshot, why_unsafe
from hipship.util import process
from hipship.util.errors import BadInputError, MachineError, did_you_mean, join_names, unknown_name
from hipship.util.files import read_user_text
from hipship.util.findings import Severity

_TOKEN = re.compile(
    r"""(?P<skip>[ \t]+|\\\n|\#[^\n]*)
      | (?P<heredoc><<-?[ \t]*['"\\]?(?P<word>\w+)['"]?(?P<rest>[^\n]*)\n.*?^\t*(?P=word)$)
      | (?P<end>\n|;|&&|\|\|)
      | (?P<pipe>\|\s*)
      | (?P<redirect>\d?[<>]+&?)
      | (?P<bracket>[()])
      | (?P<text>(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|`[^`]*`|\$\([^)]*\)|[^\s;|&<>()])+|.)""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_PIECE = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)|([^'"\\]+)""", re.DOTALL)
_EXPANSION = re.compile(r"(?<!\\)(\$[\w{(@*?]|`)")
_TIMEOUT_SECONDS = "20"
_REMEDY = "Upstream has changed: fix the expression, or drop the command."
# Written after each `sed` of %prep before rpmspec runs, to carry its line. Harmless to sed.
LINE_MARK = "--line-length="
_LONG_OPTIONS = [
    "expression=",
    "file=",
    "regexp-extended",
    "quiet",
    "silent",
    "null-data",
    "separate",
]
# The words of a `find` or `xargs` command that we understand, with their numbers of arguments.
_FIND_TESTS = {"-type": 1, "-name": 1, "-print0": 0, "-print": 0, "-exec": 0, "-r": 0, "-0": 0}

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
class ShellWord:
    text: str
    # It holds a variable or a command, so only a shell knows its value.
    is_dynamic: bool = False
    is_glob: bool = False


@dataclass(frozen=True)
class Sed:
    """A `sed -i` command of a spec's %prep."""

    spec: str
    line: int | None
    text: str
    flags: Sequence[str] = ()
    scripts: Sequence[str] = ()
    # Relative to the tree. In a glob, `**/` stands for what `find` walks through.
    files: Sequence[ShellWord] = ()
    # Why only a real %prep could run it. Empty if we can.
    why_unchecked: str = ""
    # Earlier commands may have created files that the tree lacks.
    may_need_new_files: bool = False


def read_sed(
    words: list[ShellWord], spec: str, directory: str | None, overwritten: Collection[str]
) -> Sed | None:
    """Parse a shell statement as `sed -i`, or return None. It runs in the tree's `directory`."""
    texts = [word.text for word in words]
    at = next((i for i, text in enumerate(texts) if posixpath.basename(text) == "sed"), None)
    if at is None:
        return None
    marks = [word for word in words if word.text.startswith(LINE_MARK)]
    words = [word for word in words if word not in marks]
    own = _until(words[at + 1 :], r"\||\d?[<>].*|[;+)]")
    # -i takes a suffix only when it is joined on, which getopt can't express.
    plain = [re.sub(r"^(-[Ernsz]*)i.*|^--in-place.*", r"\1", word.text) for word in own]
    if plain == [word.text for word in own]:
        return None
    line = int(marks[0].text.removeprefix(LINE_MARK)) if marks else None
    sed = Sed(spec, line, _render(words))
    try:
        arguments = [text for text in plain if text not in ("", "-", "--follow-symlinks")]
        options, operands = getopt.gnu_getopt(arguments, "Ernszue:f:", _LONG_OPTIONS)
    except getopt.GetoptError as error:
        return replace(sed, why_unchecked=str(error))
    scripts = [value for flag, value in options if flag in ("-e", "--expression")]
    if not scripts:
        scripts, operands = operands[:1], operands[1:]
    files = [word for word in own if word.text in operands and word.text != "{}"]
    found = _find_globs(words[:at]) if at else []
    if any(word.is_dynamic for word in words) or {"-f", "--file"} & dict(options).keys():
        return replace(sed, why_unchecked="it depends on a variable, a command or a script file")
    if found is None or not (files or found) or directory is None:
        return replace(
            sed, why_unchecked="its files come from another command, or lie outside the tree"
        )
    files = [_within(directory, word) for word in files + found]
    if any(posixpath.basename(word.text) in overwritten for word in files):
        return replace(sed, why_unchecked="an earlier command replaces its file")
    flags = [flag for flag, value in options if not value]
    return replace(sed, flags=flags, scripts=scripts, files=files)


def run_sed(sed: Sed, tree: Snapshot) -> tuple[Snapshot, list[PatchFinding]]:
    """Run a spec's `sed -i` on a snapshot. Return the new one, and findings such as no effect."""

    def finding(code: str, severity: Severity, problem: str, remedy: str = _REMEDY) -> PatchFinding:
        message = f"{sed.spec}:{sed.line or '%prep'}: `{sed.text[:120]}` {problem}"
        return PatchFinding(code, severity, message, remedy, file=sed.spec, line=sed.line)

    def unchecked(why: str) -> tuple[Snapshot, list[PatchFinding]]:
        note = finding("sed-unchecked", "note", f"was not tried: {why}", "Check it by hand.")
        return tree, [note]

    if sed.why_unchecked:
        return unchecked(sed.why_unchecked)
    matches = {word.text: dict(_matching_files(word, tree)) for word in sed.files}
    if missing := [name for name, found in matches.items() if not found]:
        if sed.may_need_new_files:
            return unchecked(f"the tree lacks {join_names(missing)}, which %prep may create")
        return tree, [finding("sed-no-file", "error", f"names no file: {join_names(missing)}")]
    before = {name: entry for found in matches.values() for name, entry in found.items()}
    after = _run_on_copies(sed, sed.scripts, before)
    if isinstance(after, str):
        return unchecked(after)
    if after == before:
        return tree, [finding("sed-no-effect", "warning", "changes nothing")]
    changed = {name for name in before if after[name] != before[name]}
    unchanged = [word.text for word in sed.files if changed.isdisjoint(matches[word.text])]
    problems = [f"changes nothing in {join_names(unchanged)}"] if unchanged else []
    for index, script in enumerate(sed.scripts if len(sed.scripts) > 1 else ()):
        if _run_on_copies(sed, [*sed.scripts[:index], *sed.scripts[index + 1 :]], before) == after:
            problems.append(f"changes nothing by its expression {script!r}")
    return tree.changed(after), [finding("sed-no-effect", "warning", text) for text in problems]


def split_statements(script: str) -> Iterator[list[ShellWord]]:
    """Split a shell script into statements, each a list of words. A pipeline stays as one."""
    words: list[ShellWord] = []
    for token in _TOKEN.finditer(script + "\n"):
        if token["end"] and words:
            yield words
            words = []
        elif token["text"]:
            words.append(_parse_word(token["text"]))
        elif mark := token["pipe"] or token["redirect"] or token["bracket"]:
            words.append(ShellWord(mark.strip()))


def _parse_word(written: str) -> ShellWord:
    text, is_dynamic, is_glob = "", False, False
    for single, double, escaped, bare in _PIECE.findall(written):
        is_dynamic |= bool(_EXPANSION.search(double + bare))
        is_glob |= bool(re.search(r"[*?\[]|\{.*,.*\}", bare))
        unescaped = re.sub(r'\\(?:\n|([$`"\\]))', r"\1", double)
        text += single + unescaped + escaped.strip("\n") + bare
    return ShellWord(text, is_dynamic, is_glob)


def _render(words: list[ShellWord]) -> str:
    return " ".join(
        word.text if word.is_dynamic or word.is_glob or word.text == "|" else shlex.quote(word.text)
        for word in words
    )


def _within(directory: str, word: ShellWord) -> ShellWord:
    return replace(word, text=posixpath.normpath(posixpath.join(directory, word.text)))


def _until(words: Sequence[ShellWord], end: str) -> list[ShellWord]:
    stop = next((i for i, word in enumerate(words) if re.fullmatch(end, word.text)), len(words))
    return list(words[:stop])


def _find_globs(words: list[ShellWord]) -> list[ShellWord] | None:
    """Convert `find DIR… [-type f] [-name PATTERN]` to globs, or return None for other forms."""
    if words[0].text != "find":
        return None
    directories = [word.text for word in _until(words[1:], r"[-!(|].*")]
    tests = [word.text for word in words[1 + len(directories) :] if word.text not in ("|", "xargs")]
    pattern = "*"
    while tests:
        test, *tests = tests
        if test not in _FIND_TESTS or len(tests) < _FIND_TESTS[test]:
            return None
        pattern = tests[0] if test == "-name" else pattern
        tests = tests[_FIND_TESTS[test] :]
    top = ",".join(directories) if directories else "."
    if len(directories) > 1:
        top = "{" + top + "}"
    return [ShellWord(f"{top}/**/{pattern}", is_glob=True)]


def _matching_files(word: ShellWord, tree: Snapshot) -> Iterator[tuple[str, FileEntry]]:
    names = [word.text]
    if word.is_glob:
        globs = _expand_braces(word.text)
        names = [name for name in tree.names if any(_matches_glob(name, glob) for glob in globs)]
    for name in names:
        if not why_unsafe(name) and (entry := tree.get(name)):
            yield name, entry


def _expand_braces(pattern: str) -> list[str]:
    choice = re.search(r"\{([^{}]*,[^{}]*)\}", pattern)
    if not choice:
        return [posixpath.normpath(pattern)]
    head, tail = pattern[: choice.start()], pattern[choice.end() :]
    return [glob for part in choice[1].split(",") for glob in _expand_braces(head + part + tail)]


def _matches_glob(name: str, glob: str) -> bool:
    parts, patterns = name.split("/"), glob.split("/")
    for part, pattern in zip(parts, patterns, strict=False):
        if pattern == "**":
            return fnmatch.fnmatchcase(parts[-1], patterns[-1])
        if not fnmatch.fnmatchcase(part, pattern):
            return False
    return len(parts) == len(patterns)


def _run_on_copies(
    sed: Sed, scripts: Sequence[str], files: dict[str, FileEntry]
) -> dict[str, FileEntry] | str:
    """Return temporary copies of the files as `sed --sandbox` edits them, or its error text."""
    with tempfile.TemporaryDirectory(prefix="hipship-") as scratch:
        copies = {name: Path(scratch, str(number)) for number, name in enumerate(files)}
        for name, copy in copies.items():
            copy.write_bytes(files[name].data)
        command = ["timeout", _TIMEOUT_SECONDS, "sed", "--sandbox", "--in-place", *sed.flags]
        command += [f"--expression={script}" for script in scripts]
        command += [copy.name for copy in copies.values()]
        result = process.run(command, cwd=Path(scratch))
        if not result.ok:
            return result.output.partition("\n")[0] or f"it ran for over {_TIMEOUT_SECONDS} seconds"
        return {
            name: FileEntry(copy.read_bytes(), files[name].mode) for name, copy in copies.items()
        }


@dataclass(frozen=True)
class Spec:
    """An RPM spec, with the patches and `sed -i` commands of its %prep in order."""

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
    """Return the names that a spec declares for --with and --without, as by %bcond."""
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
            line = lines[index] if index < len(lines) else ""
            if "%" not in line or _AFFECTS_PATCHES.match(line):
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
    """Return a spec's lines for rpmspec: no dependencies or changelog, seds tagged by line."""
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
    """Finds the patches and seds in %prep, tracking `cd` from the directory %setup enters."""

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
        """Return the patch or sed that a shell statement runs, if any. Track cd and new files."""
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
            if files := [text for text in texts if text.startswith(f"{_SOURCES}/")]:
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
