"""Sources that a recipe fetches: archives and git revisions."""

import hashlib
import re
import shutil

import pytest

from hipship.build.source import scan_source
from hipship.config.loader import load_recipe
from hipship.util.cache import Cache
from support.checkouts import git
from support.in_process import InProcess
from support.serving import serving


def sha256_of(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


def write_recipe(directory, source):
    """Write a recipe whose SDK is missing, so that a command ends once it has the source."""
    (directory / "hipship.toml").write_text(
        'matrix = { rocm = "mine", archs = "gfx90a" }\nsdk.mine.path = "absent"\n'
        'build.before-wheel = ["true"]\n'
        f'[package]\nname = "x"\nsource = {{{source}}}'
    )
    return directory / "hipship.toml"


@pytest.fixture
def refusal(tmp_path):
    """Return a function that gives the error with which a build refuses a source."""

    def message(source, *flags, expect):
        write_recipe(tmp_path, source)
        outcome = InProcess(tmp_path / "cache", tmp_path)("build", "--json", *flags, expect=expect)
        return outcome.json["error"]["message"]

    return message


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """Return a function that gives a source's files. As in many pipelines, git sees the cache."""
    git(tmp_path, "init")
    monkeypatch.setenv("HIPSHIP_CACHE", str(tmp_path / "cache"))

    def files(source):
        tree = scan_source(load_recipe(write_recipe(tmp_path, source)), Cache(tmp_path / "cache"))
        return {name: (tree.directory / name).read_text() for name in tree.entries}, tree

    return files


def commit(directory, text):
    directory.mkdir(exist_ok=True)
    git(directory, "init", "--initial-branch=main")
    (directory / "file").write_text(text)
    git(directory, "add", ".")
    git(directory, "commit", "-m", text)
    return git(directory, "rev-parse", "HEAD")


@pytest.mark.parametrize("kind", ["gztar", "zip"])
def test_an_archive_is_checked_unwrapped_and_kept(fetch, refusal, tmp_path, kind):
    files = {".gitignore": "configure\n", "configure": "generated"}
    (tmp_path / "x-1.0").mkdir()
    for name, text in files.items():
        (tmp_path / "x-1.0" / name).write_text(text)
    (tmp_path / "x-1.0/configure").chmod(0o755)
    archive = tmp_path / shutil.make_archive(tmp_path / "x", kind, tmp_path, "x-1.0")
    with serving(tmp_path) as url:
        source = f'url = "{url}/{archive.name}", sha256 = "{sha256_of(archive).upper()}"'
        message = refusal(f'url = "{url}/{archive.name}", sha256 = "{"0" * 64}"', expect=2)
        assert f"has the SHA-256 hash {sha256_of(archive)}" in message
        message = refusal(f'url = "{url}/absent.zip", sha256 = "{"0" * 64}"', expect=1)
        assert re.search(r"the download of absent\.zip failed.*404", message)
        assert "offline" in refusal(source, "--offline", expect=3)
        assert fetch(source)[0] == files
    assert fetch(source)[1].entries["configure"][0] == 0o755
    unapply = InProcess(tmp_path / "cache", tmp_path)("patch", "unapply", expect=2)
    assert "builds share that copy" in unapply.stderr


def test_a_revision_comes_with_its_submodules_and_a_branch_is_followed(
    fetch, refusal, tmp_path, monkeypatch
):
    repository = tmp_path / "up stream"
    commit(tmp_path / "inner", "pinned")
    commit(repository, "zero")
    git(repository, "submodule", "add", "../inner", "inner")
    first = commit(repository, "one")
    git(repository, "tag", "-a", "-m", "release", "1.10")
    commit(tmp_path / "inner", "moved on")

    def texts(rest):
        files = fetch(f'git = "up stream", {rest}')[0]
        assert not any(".git" in name.split("/") for name in files)
        return files["file"], files.get("inner/file")

    assert texts('rev = "main"') == ("one", "pinned")
    commit(repository, "two")
    assert texts('rev = "main"') == ("two", "pinned")
    for revision in ("1.10", f'"{first}"', f'"{first[:9]}"'):
        assert texts(f"rev = {revision}") == ("one", "pinned")
    assert texts("rev = 1.10, submodules = false") == ("one", None)
    for revision in ("mian", "1234567"):
        message = refusal(f'git = "up stream", rev = "{revision}"', expect=2)
        assert f"no commit, tag or branch '{revision}'" in message
    shutil.rmtree(repository)
    assert "for main failed" in refusal('git = "up stream", rev = "main"', expect=1)
    monkeypatch.setenv("HIPSHIP_OFFLINE", "1")
    assert texts('rev = "main"') == ("two", "pinned")


def test_a_lock_holds_a_branch_to_its_commit_until_it_is_updated(fetch, refusal, tmp_path):
    def lock(*flags):
        hipship = InProcess(tmp_path / "cache", tmp_path)
        stderr = hipship("sdk", "lock", "--json", *flags, expect=3).stderr
        assert "SDK mine: there is no ROCm" in stderr

    main = 'git = "up", rev = "main"'
    commit(tmp_path / "up", "one")
    fetch(main)
    lock()
    second = commit(tmp_path / "up", "two")
    lock()
    shutil.rmtree(tmp_path / "cache")
    assert fetch(main)[0] == {"file": "one"}
    assert fetch(f'git = "up", rev = "{second}"')[0] == {"file": "two"}

    git(tmp_path / "up", "tag", "v2")
    message = refusal('git = "up", rev = "v2"', expect=2)
    assert "out of date: it pins main of up, not v2 of up" in message
    lock()
    assert fetch('git = "up", rev = "v2"')[0] == {"file": "two"}

    shutil.rmtree(tmp_path / "up")
    shutil.rmtree(tmp_path / "cache")
    commit(tmp_path / "up", "rewritten")
    git(tmp_path / "up", "tag", "v2")
    message = refusal('git = "up", rev = "v2"', expect=2)
    assert f"pins v2 as {second}, which up no longer has" in message
    lock("--update")
    assert fetch('git = "up", rev = "v2"')[0] == {"file": "rewritten"}


def test_a_branch_that_is_named_like_a_hash_is_followed(fetch, tmp_path):
    for text in ("one", "two"):
        commit(tmp_path / "up", text)
        git(tmp_path / "up", "branch", "--force", "20251201")
        assert fetch('git = "up", rev = "20251201"')[0] == {"file": text}


@pytest.mark.parametrize("kind", ["archive", "git"])
def test_links_that_leave_the_source_are_dropped(fetch, tmp_path, kind):
    (tmp_path / "private").mkdir()
    (tmp_path / "private/key").write_text("mine")
    (tmp_path / "up").mkdir()
    links = {"in": "file", "key": tmp_path / "private/key", "keys": "../../../../private"}
    for name, target in links.items():
        (tmp_path / "up" / name).symlink_to(target)
    source = f'git = "up", rev = "{commit(tmp_path / "up", "theirs")}"'
    if kind == "archive":
        git(tmp_path / "up", "archive", "--output=../up.tar", "HEAD")
        source = f'url = "up.tar", sha256 = "{sha256_of(tmp_path / "up.tar")}"'
    assert fetch(source)[0] == {"file": "theirs", "in": "theirs"}


def test_a_revision_is_described_by_its_own_tag_or_the_nearest(fetch, tmp_path):
    def described(revision):
        directory = fetch(f'git = "{up.as_uri()}", rev = "{revision}"')[1].directory
        return (directory.parent / "describe").read_text().strip()

    up = tmp_path / "up"
    first = commit(up, "one")
    git(up, "config", "uploadpack.allowFilter", "true")
    assert described("main") == ""
    git(up, "tag", "v1.0rc1")
    git(up, "tag", "-a", "-m", "release", "v1.0")
    assert described("main") == f"v1.0-0-g{first[:7]}"
    commit(up, "two")
    third = commit(up, "three")
    git(up, "tag", "nightly")
    git(up, "tag", "nightly-20250101")
    for tag in ("v1.0rc1", "v1.0"):
        assert described(tag) == f"{tag}-0-g{first[:7]}"
    for revision in ("main", "nightly", third, third[:9]):
        assert described(revision) == f"v1.0-2-g{third[:7]}"


@pytest.mark.parametrize("place", ["path", "file", "http"])
def test_an_archive_past_the_limit_is_refused_unread(refusal, tmp_path, place):
    with (tmp_path / "huge.tar").open("wb") as sparse:
        sparse.truncate((8 << 30) + 1)
    with serving(tmp_path) as url:
        start = {"path": "", "file": f"{tmp_path.as_uri()}/", "http": f"{url}/"}[place]
        message = refusal(f'url = "{start}huge.tar", sha256 = "{"0" * 64}"', expect=2)
    assert "huge.tar is larger than the limit of 8 GiB" in message
