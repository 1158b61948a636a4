"""A URL's credentials reach its server, and nothing that hipship prints or stores."""

import base64
import hashlib
import json
import shutil
import stat
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from wheel.wheelfile import WheelFile

from hipship.config.loader import load_recipe
from support.checkouts import git
from support.command import REPOSITORY, Hipship, replace_in
from support.in_process import InProcess
from support.serving import Quiet

SECRET = "s3cr3t"


@contextmanager
def private_server(directory, *, is_open=False):
    """Yield a server's address, and each request's Authorization header. `?to=URL` redirects."""
    seen = []

    class Handler(Quiet):
        def send_head(self):
            seen.append(self.headers["Authorization"])
            pair = base64.b64decode((seen[-1] or "").removeprefix("Basic ")).decode()
            if not is_open and SECRET not in pair + self.path:
                self.send_response(401)
                self.send_header("WWW-Authenticate", 'Basic realm="ours"')
            elif target := parse_qs(urlsplit(self.path).query).get("to"):
                self.send_response(302)
                self.send_header("Location", target[0])
            else:
                return super().send_head()
            self.end_headers()
            return None

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


def write_recipe(directory, source, rest=""):
    directory.mkdir(exist_ok=True)
    (directory / "hipship.toml").write_text(
        f'package = {{ name = "x", source = {{ {source} }} }}\n{rest}\n'
        'matrix = { rocm = "5.7", archs = "gfx90a", formats = "deb" }\n'
    )
    return directory / "hipship.toml"


def sha256_of(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


def error_that_quotes(text, directory):
    """Return the error for a recipe that has `text` in place of a provider's name."""
    write_recipe(directory, 'git = "up", rev = "main"', f"sdk.mine.provider = {json.dumps(text)}")
    return InProcess(directory / "cache", directory)("matrix", expect=2).stderr


def readable_by_others_with_the_secret(directory):
    files = [file for file in directory.rglob("*") if file.is_file()]
    readable = [file for file in files if file.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH)]
    return [file for file in readable if SECRET.encode() in file.read_bytes()]


@pytest.fixture
def served(tmp_path):
    """Return a directory with a project as up.git and as up.tar."""
    work = tmp_path / "work"
    shutil.copytree(Path(__file__).parent / "projects/scale/debian", work / "debian")
    (work / "file").write_text("one")
    git(work, "init", "--initial-branch=main")
    git(work, "add", ".")
    git(work, "commit", "-m", "one")
    git(tmp_path, "clone", "--bare", "work", "served/up.git")
    git(tmp_path / "served/up.git", "update-server-info")
    git(work, "archive", "--output=../served/up.tar", "HEAD")
    return tmp_path / "served"


@pytest.mark.parametrize(
    "source",
    [
        'git = "http://ci:SECRET@HOST/absent.git", rev = "main"',
        'git = "http://SECRET@HOST/absent.git", rev = "main"',
        'git = "http://ci:a/SECRET@HOST/up.git", rev = "main"',
        'git = "http://ci:SECRET@HOST/up.git", rev = "absent"',
        'git = "http://HOST/up.git?token=SECRET", rev = "main"',
        'url = "http://ci:SECRET@HOST/up.tar", sha256 = "ZEROS"',
        'url = "http://HOST/up.tar?private_token=SECRET", sha256 = "ZEROS"',
        'url = "ftp://ci:SECRET@HOST/up.tar", sha256 = "ZEROS"',
    ],
)
def test_an_error_about_a_source_shows_no_credentials(served, tmp_path, source):
    with private_server(served) as (host, _):
        source = source.replace("SECRET", SECRET).replace("HOST", host).replace("ZEROS", "0" * 64)
        hipship = Hipship(tmp_path / "cache", write_recipe(tmp_path / "recipe", source).parent)
        child = hipship.start("build", "--json", env={"HIPSHIP_DEBIAN_MIRROR": "file:///absent"})
        stdout, stderr = child.communicate()
    assert any(name in json.loads(stdout)["error"]["message"] for name in (host, "up.tar"))
    assert SECRET not in stdout + stderr


def test_a_url_that_is_given_for_a_directory_shows_no_credentials(tmp_path):
    recipe = write_recipe(tmp_path, "")
    replace_in(recipe, "{  }", f'"https://ci:{SECRET}@127.0.0.1:1/up.git"')
    stderr = Hipship(tmp_path / "cache", tmp_path)("matrix", expect=2).stderr
    assert ("up.git is not a directory" in stderr, SECRET in stderr) == (True, False)


def test_an_error_about_a_submodule_shows_no_credentials(served, tmp_path, monkeypatch):
    monkeypatch.setenv("HIPSHIP_CACHE", str(tmp_path / "cache"))
    work = tmp_path / "work"
    with private_server(served) as (host, _):
        url = f"http://ci:{SECRET}@{host}/absent.git"
        # Its name makes git's line with the URL the one that is shown.
        (work / ".gitmodules").write_text(f'[submodule "error"]\npath = a\nurl = {url}\n')
        git(work, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},a")
        git(work, "add", ".gitmodules")
        git(work, "commit", "-m", "two")
        write_recipe(tmp_path / "recipe", f'git = "{work}", rev = "main"')
        stderr = Hipship(tmp_path / "cache", tmp_path / "recipe")("build", expect=1).stderr
    assert ("git submodule" in stderr, SECRET in stderr) == (True, False)


def test_an_archives_password_goes_to_its_own_server_alone(served, tmp_path, monkeypatch):
    monkeypatch.setenv("HIPSHIP_CACHE", str(tmp_path / "cache"))
    with (
        private_server(served) as (host, _),
        private_server(served, is_open=True) as (other, seen_by_other),
    ):
        url = f"http://ci:%40{SECRET}@{host}/a?to=/b%3Fto=http://{other}/up.tar"
        file = write_recipe(tmp_path, f'url = "{url}", sha256 = "{sha256_of(served / "up.tar")}"')
        assert (load_recipe(file).source / "file").read_text() == "one"
    assert seen_by_other == [None]


def test_an_at_sign_in_an_archives_path_does_not_name_its_server(served, tmp_path, monkeypatch):
    monkeypatch.setenv("HIPSHIP_CACHE", str(tmp_path / "cache"))
    with (
        private_server(served) as (host, _),
        private_server(served, is_open=True) as (other, seen_by_other),
    ):
        shutil.copytree(served, served / f"@{other}", ignore=shutil.ignore_patterns("*.git"))
        url = f"http://ci:{SECRET}@{host}/@{other}/up.tar"
        file = write_recipe(tmp_path, f'url = "{url}", sha256 = "{sha256_of(served / "up.tar")}"')
        assert (load_recipe(file).source / "file").read_text() == "one"
    assert seen_by_other == []


def test_a_released_lock_with_a_token_is_read_and_locking_removes_all_tokens(
    new_cache, served, tmp_path, monkeypatch
):
    cache = new_cache(["downloads", "locks", "probes", "sdks"])
    monkeypatch.setenv("HIPSHIP_CACHE", str(cache))
    (served / "tiny").mkdir()
    with WheelFile(served / "tiny/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    pinned = git(tmp_path / "work", "rev-parse", "HEAD")
    (tmp_path / "work/file").write_text("two")
    git(tmp_path / "work", "commit", "-am", "two")
    git(tmp_path / "work", "push", served / "up.git", "main")
    git(served / "up.git", "update-server-info")
    with private_server(served) as (host, _):
        recipe = write_recipe(
            tmp_path / "recipe",
            f'git = "http://ci:new-{SECRET}@{host}/up.git", rev = "main"',
            f'test.requires = ["tiny"]\nbuild.indexes.tiny = "http://{SECRET}@{host}"',
        )
        earlier = (REPOSITORY / "tests/data/locks/d8f4cb4.lock").read_text()
        lock = recipe.with_name("hipship.lock")
        lock.write_text(earlier.replace("127.0.0.1:8000", host).replace("c" * 40, pinned))
        assert (load_recipe(recipe).source / "file").read_text() == "one"
        outcome = Hipship(cache, recipe.parent)("sdk", "lock", "--json")
    assert SECRET not in lock.read_text() + outcome.stdout + outcome.stderr
    assert readable_by_others_with_the_secret(cache) == []
    now = json.loads(lock.read_text())
    assert now["source"]["commit"] == pinned
    assert now["sdks"]["5.7"]["wheels"][0]["files"][0]["path"] == "tiny-1-py3-none-any.whl"
    assert json.loads(earlier)["sdks"]["6.4"].items() <= now["sdks"]["6.4"].items()


@pytest.mark.parametrize("variable", ["HIPSHIP_DEBIAN_MIRROR", "HIPSHIP_DEBIAN_SNAPSHOT"])
def test_a_debian_archives_password_is_sent_and_not_shown_or_left_readable(tmp_path, variable):
    with private_server(tmp_path) as (host, seen):
        env = {"HIPSHIP_DEBIAN_MIRROR": "file:///absent", variable: f"http://ci:{SECRET}@{host}"}
        outcome = Hipship(tmp_path, tmp_path)("sdk", "install", "5.7", "--json", env=env, expect=3)
    assert any(seen)
    assert SECRET not in outcome.stdout + outcome.stderr
    assert readable_by_others_with_the_secret(tmp_path) == []


@pytest.mark.parametrize(
    "url",
    [
        "https://ci:SECRET@example.org/a",
        "https://example.org/t/SECRET/conda-forge",
        "'https://example.org/a?x=1&token=SECRET'.",
        "https://example.org/a,socks5://ci:a@SECRET@[::1]:1080",
        "ssh://git:SECRET@example.org/a",
    ],
)
def test_errors_and_logs_mask_the_credentials_of_a_url_in_the_environment(
    tmp_path, monkeypatch, url
):
    url = url.replace("SECRET", SECRET)
    error = error_that_quotes(f"at {url} it failed", tmp_path)
    assert (SECRET in error, "example.org" in error, "it failed" in error) == (False, True, True)
    monkeypatch.setenv("SOME_PROXY", url)
    # In a process of its own, since hipship reads the environment's secrets once.
    code = (
        "from pathlib import Path; from hipship.util import process\n"
        """process.run(["sh", "-c", 'echo "before $SOME_PROXY after"'], log=Path("log"))"""
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    log = (tmp_path / "log").read_text()
    assert (SECRET in log, "example.org" in log, log.endswith(" after\n")) == (False, True, True)


@pytest.mark.parametrize(
    "url", ["ssh://git@example.org/a", "http://example.org:8080/a@1", "file:///a@b", "git@a.org:b"]
)
def test_a_url_with_no_credentials_is_shown_as_it_is(url, tmp_path):
    assert f"'is it {url}?'" in error_that_quotes(f"is it {url}?", tmp_path)
