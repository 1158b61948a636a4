"""Reads the `sed -i` commands of %prep, and tries them on copies to see if they change anything."""

import fnmatch
import getopt
import posixpath
import re
import shlex
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hipship.patches.findings import PatchFinding
from hipship.patches.snapshot import FileEntry, Snapshot, why_unsafe
from hipship.util import process
from hipship.util.errors import join_names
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
    """Parse a statement if it is a `sed -i`. `directory` is where it runs, within the tree."""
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
    """Return the tree after a sed command, and findings if it, or part of it, has no effect."""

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
    """Split a shell script without running it. A pipeline is one statement, with `|` words."""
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
    """Convert `find DIR… [-type f] [-name PATTERN]`, before `-exec` or `| xargs`, to globs."""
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
    """Return the edited files, or sed's error. Its --sandbox forbids commands and other files."""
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
