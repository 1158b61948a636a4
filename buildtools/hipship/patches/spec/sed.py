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

from hipship.patches.findings import PatchFinding, listed
from hipship.patches.snapshot import FileEntry, Snapshot
from hipship.patches.targets import why_unsafe
from hipship.util import process
from hipship.util.findings import Severity

# Splitting a shell script into commands, without running any of it.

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


@dataclass(frozen=True)
class Word:
    text: str
    # It holds a variable or a command, so only a shell knows its value.
    is_dynamic: bool = False
    is_glob: bool = False


def statements(script: str) -> Iterator[list[Word]]:
    """A pipeline is one statement, with `|` among its words."""
    words: list[Word] = []
    for token in _TOKEN.finditer(script + "\n"):
        if token["end"] and words:
            yield words
            words = []
        elif token["text"]:
            words.append(_word(token["text"]))
        elif mark := token["pipe"] or token["redirect"] or token["bracket"]:
            words.append(Word(mark.strip()))


def _word(written: str) -> Word:
    text, is_dynamic, is_glob = "", False, False
    for single, double, escaped, bare in _PIECE.findall(written):
        is_dynamic |= bool(_EXPANSION.search(double + bare))
        is_glob |= bool(re.search(r"[*?\[]|\{.*,.*\}", bare))
        unescaped = re.sub(r'\\(?:\n|([$`"\\]))', r"\1", double)
        text += single + unescaped + escaped.strip("\n") + bare
    return Word(text, is_dynamic, is_glob)


def render(words: list[Word]) -> str:
    return " ".join(
        word.text if word.is_dynamic or word.is_glob or word.text == "|" else shlex.quote(word.text)
        for word in words
    )


# Trying a `sed -i` of %prep on copies, to see whether it still changes anything.

_SECONDS = "20"
_REMEDY = "Upstream has changed: mend the expression, or drop the command."


@dataclass(frozen=True)
class Sed:
    spec: str
    line: int | None
    text: str
    flags: Sequence[str] = ()
    scripts: Sequence[str] = ()
    # Relative to the tree. In a glob, `**/` stands for what `find` walks through.
    files: Sequence[Word] = ()
    # Why only a real %prep could tell.
    doubt: str = ""
    # Earlier commands may have brought files that the tree lacks.
    after_unpacking: bool = False


def run_sed(sed: Sed, tree: Snapshot) -> tuple[Snapshot, list[PatchFinding]]:
    def finding(
        code: str,
        severity: Severity,
        problem: str,
        remedy: str = _REMEDY,
    ) -> PatchFinding:
        message = f"{sed.spec}:{sed.line or '%prep'}: `{sed.text[:120]}` {problem}"
        return PatchFinding(code, severity, message, remedy, file=sed.spec, line=sed.line)

    def unchecked(why: str) -> tuple[Snapshot, list[PatchFinding]]:
        return tree, [
            finding("sed-unchecked", "note", f"was not tried: {why}", "Check it by hand.")
        ]

    if sed.doubt:
        return unchecked(sed.doubt)
    matches = {word.text: dict(_entries(word, tree)) for word in sed.files}
    if missing := [name for name, found in matches.items() if not found]:
        if sed.after_unpacking:
            return unchecked(f"the tree lacks {listed(missing)}, which %prep may bring")
        return tree, [finding("sed-no-file", "error", f"names no file: {listed(missing)}")]
    before = {name: entry for found in matches.values() for name, entry in found.items()}
    after = _edited(sed, sed.scripts, before)
    if isinstance(after, str):
        return unchecked(after)
    if after == before:
        return tree, [finding("sed-no-effect", "warning", "changes nothing")]
    idle = [
        word.text for word in sed.files if all(after[n] == before[n] for n in matches[word.text])
    ]
    problems = [f"changes nothing in {listed(idle)}"] if idle else []
    for index, script in enumerate(sed.scripts if len(sed.scripts) > 1 else ()):
        if _edited(sed, [*sed.scripts[:index], *sed.scripts[index + 1 :]], before) == after:
            problems.append(f"changes nothing by its expression {script!r}")
    return tree.changed(after), [finding("sed-no-effect", "warning", each) for each in problems]


def _entries(word: Word, tree: Snapshot) -> Iterator[tuple[str, FileEntry]]:
    names = [word.text]
    if word.is_glob:
        patterns = [pattern.split("/") for pattern in _without_braces(word.text)]
        names = [n for n in tree.names if any(_fits(n.split("/"), each) for each in patterns)]
    for name in names:
        if not why_unsafe(name) and (entry := tree.get(name)):
            yield name, entry


def _without_braces(pattern: str) -> list[str]:
    choice = re.search(r"\{([^{}]*,[^{}]*)\}", pattern)
    if not choice:
        return [posixpath.normpath(pattern)]
    head, tail = pattern[: choice.start()], pattern[choice.end() :]
    return [each for part in choice[1].split(",") for each in _without_braces(head + part + tail)]


def _fits(parts: list[str], pattern: list[str]) -> bool:
    if pattern[:1] == ["**"]:
        return fnmatch.fnmatchcase(parts[-1], pattern[-1]) if parts else False
    if not parts or not pattern:
        return parts == pattern
    return fnmatch.fnmatchcase(parts[0], pattern[0]) and _fits(parts[1:], pattern[1:])


def _edited(
    sed: Sed, scripts: Sequence[str], files: dict[str, FileEntry]
) -> dict[str, FileEntry] | str:
    """The files afterwards, or sed's complaint. Its sandbox refuses to run, read or write."""
    with tempfile.TemporaryDirectory(prefix="hipship-") as scratch:
        copies = {name: Path(scratch, str(number)) for number, name in enumerate(files)}
        for name, copy in copies.items():
            copy.write_bytes(files[name].data)
        command = ["timeout", _SECONDS, "sed", "--sandbox", "--in-place", *sed.flags]
        command += [f"--expression={script}" for script in scripts]
        result = process.run(
            [*command, *(copy.name for copy in copies.values())], cwd=Path(scratch)
        )
        if not result.ok:
            return result.output.partition("\n")[0] or f"it ran for over {_SECONDS} seconds"
        return {
            name: FileEntry(copy.read_bytes(), files[name].mode) for name, copy in copies.items()
        }


# Reading the words of a `sed -i`, alone or fed by `find`.

# Written after each `sed` of %prep before rpmspec runs, to carry its line. Harmless to sed.
LINE_MARK = "--line-length="
_LONG = ["expression=", "file=", "regexp-extended", "quiet", "silent", "null-data", "separate"]
_FIND_TESTS = {"-type": 1, "-name": 1, "-print0": 0, "-print": 0, "-exec": 0, "-r": 0, "-0": 0}


def read_sed(
    words: list[Word], spec: str, directory: str | None, overwritten: Collection[str]
) -> Sed | None:
    """None unless the statement edits in place. `folder` is where it runs, within the tree."""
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
    sed = Sed(spec, line, render(words))
    try:
        arguments = [text for text in plain if text not in ("", "-", "--follow-symlinks")]
        options, operands = getopt.gnu_getopt(arguments, "Ernszue:f:", _LONG)
    except getopt.GetoptError as error:
        return replace(sed, doubt=str(error))
    scripts = [value for flag, value in options if flag in ("-e", "--expression")]
    if not scripts:
        scripts, operands = operands[:1], operands[1:]
    files = [word for word in own if word.text in operands and word.text != "{}"]
    found = _found_by(words[:at]) if at else []
    if any(word.is_dynamic for word in words) or {"-f", "--file"} & dict(options).keys():
        return replace(sed, doubt="it depends on a variable, a command or a script file")
    if found is None or not (files or found) or directory is None:
        return replace(sed, doubt="its files come from another command, or lie outside the tree")
    files = [_within(directory, word) for word in files + found]
    if any(posixpath.basename(word.text) in overwritten for word in files):
        return replace(sed, doubt="an earlier command replaces its file")
    flags = [flag for flag, value in options if not value]
    return replace(sed, flags=flags, scripts=scripts, files=files)


def _within(directory: str, word: Word) -> Word:
    return replace(word, text=posixpath.normpath(posixpath.join(directory, word.text)))


def _until(words: Sequence[Word], end: str) -> list[Word]:
    stop = next((i for i, word in enumerate(words) if re.fullmatch(end, word.text)), len(words))
    return list(words[:stop])


def _found_by(words: list[Word]) -> list[Word] | None:
    """Globs for `find FOLDER… [-type f] [-name PATTERN]` before `-exec` or `| xargs`."""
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
    choices = (
        "{" + ",".join(directories) + "}" if len(directories) > 1 else (directories or ["."])[0]
    )
    return [Word(f"{choices}/**/{pattern}", is_glob=True)]
