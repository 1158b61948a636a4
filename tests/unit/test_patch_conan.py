"""Conan's patch program changes some line endings, so its package would be of another source."""

import pytest

from hipship.formats.source_package import stage
from hipship.patches.patch import make_patch
from hipship.util.errors import BadInputError
from support.patching import commit, numbered, run, write

LF, CRLF = numbered(), numbered().replace("\n", "\r\n")


def stage_for_conan(directory, old, new):
    commit(write(directory, {"other": "x\n", "file": old} if old else {"other": "x\n"}))
    run(write(directory, {"file": new}), "git", "add", "file")
    patch = make_patch("odd.patch", run(directory, "git", "diff", "--cached"))
    run(directory, "git", "reset", "--hard")
    return stage(directory, [patch], "Conan")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        pytest.param(None, "1.0", "no newline", id="new file"),
        pytest.param("1.0", "2.0", "no newline", id="last line"),
        pytest.param(LF, LF + "2.0", "no newline", id="added line"),
        pytest.param(CRLF, CRLF + "new\n", "line ending", id="LF after CRLF"),
        pytest.param(LF, CRLF + "new\r\n", "line ending", id="converted and edited"),
    ],
)
def test_a_line_that_conan_would_end_otherwise_is_refused(tmp_path, old, new, cause):
    with pytest.raises(BadInputError, match=f"odd.patch adds a line to file .*{cause}"):
        stage_for_conan(tmp_path, old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param(LF + "1.0", LF + "new\n1.0", id="above an open last line"),
        pytest.param("1.0", "2.0\n", id="ends the last line"),
        pytest.param(CRLF, CRLF + "new\r\n", id="CRLF throughout"),
        pytest.param(LF + CRLF, LF + CRLF + "new\n", id="mixed already"),
        pytest.param(None, LF + CRLF, id="new and mixed"),
    ],
)
def test_line_endings_that_conan_keeps_are_taken(tmp_path, old, new):
    assert stage_for_conan(tmp_path, old, new).expected["file"].data == new.encode()
