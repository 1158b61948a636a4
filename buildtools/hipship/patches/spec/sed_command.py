"""Reading the words of a `sed -i`, alone or fed by `find`."""

import getopt
import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from hipship.patches.spec.sed import Sed
from hipship.patches.spec.shell import Word, render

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
