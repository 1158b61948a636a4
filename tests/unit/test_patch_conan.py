"""Conan's patch program changes some line endings, so patches that it would alter are refused."""

import pytest

from hipship.patches.apply import apply_patches, push_all
from hipship.patches.convert import CONAN, convert_patch
from hipship.patches.patch import make_patch
from hipship.patches.snapshot import Snapshot
from hipship.util.errors import BadInputError
from support.patching import commit, numbered, run, write

LF, CRLF = numbered(), numbered().replace("\n", "\r\n")


def convert_for_conan(directory, old, new):
    commit(write(directory, {"other": "x\n", "file": old} if old else {"other": "x\n"}))
    run(write(directory, {"file": new}), "git", "add", "file")
    patch = make_patch("odd.patch", run(directory, "git", "diff", "--cached"))
    run(directory, "git", "reset", "--hard")
    return convert_patch(*push_all([patch], Snapshot(directory)), CONAN)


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
def test_a_line_whose_ending_conan_would_change_is_refused(tmp_path, old, new, cause):
    with pytest.raises(BadInputError, match=f"odd.patch adds a line to file .*{cause}"):
        convert_for_conan(tmp_path, old, new)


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
def test_line_endings_that_conan_keeps_are_accepted(tmp_path, old, new):
    apply_patches([convert_for_conan(tmp_path, old, new)], tmp_path)
    assert (tmp_path / "file").read_bytes() == new.encode()
