"""File names as diff and git write them."""

import codecs
import os
import re

_QUOTED = rb'"(?:[^"\\]|\\[0-7]{3}|\\[abfnrtv"\\])*"'
_DATE = re.compile(rb" +(\d{4}-\d\d-\d\d \d|(Mon|Tue|Wed|Thu|Fri|Sat|Sun) \w{3} ).*")
_EPOCH = re.compile(rb"1970-01-01|1969-12-31|Jan +0?1 .* 1970|Dec 31 .* 1969")


def unquote(written: bytes) -> str:
    if re.fullmatch(_QUOTED, written):
        written = codecs.escape_decode(written[1:-1])[0]
    return os.fsdecode(written)


def read_label(line: bytes) -> tuple[str | None, bool]:
    """The name on a `---` or `+++` line, and whether its name or date says "no such file"."""
    label = line[4:].lstrip()
    quoted = re.match(_QUOTED, label)
    written = quoted[0] if quoted else _DATE.sub(b"", label.partition(b"\t")[0]).rstrip()
    if written == b"/dev/null":
        return None, True
    return unquote(written), bool(_EPOCH.search(label, len(written)))


def split_git_names(pair: bytes, source: str | None) -> tuple[str, str]:
    """The names after `diff --git`, where spaces are not quoted. `source` is a rename's."""
    spaces = [space.start() for space in re.finditer(b" ", pair[:8192])]
    splits = [(unquote(pair[:space]), unquote(pair[space + 1 :])) for space in spaces]
    for old, new in splits:
        is_same = old == new or old.partition("/")[2] == new.partition("/")[2] != ""
        if f"/{old}".endswith(f"/{source}") if source else is_same:
            return old, new
    return splits[len(splits) // 2] if splits else (unquote(pair), unquote(pair))
