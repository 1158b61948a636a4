"""Fetches a recipe's source, an archive or a git revision, into the cache."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from hipship.config.lock import LOCK_NAME, SourceLock, locked_commit
from hipship.config.model import ArchiveSource, GitSource
from hipship.util import progress, settings
from hipship.util.archives import is_zip, untar, unzip
from hipship.util.cache import Cache
from hipship.util.downloads import download
from hipship.util.errors import BadInputError, failure
from hipship.util.files import digest_of, remove_tree, sha256_of, write_text
from hipship.util.git import Git, NearestTag, nearest_tag
from hipship.util.secrets import without_credentials
from hipship.util.source_tree import leads_outside

_MAX_GIB = 8
_NO_PROMPT = {"GIT_TERMINAL_PROMPT": "0"}
_GIT_REMEDY = "Check package.source.git, the network and your access to the repository."
# A project's own tag_regex is not known yet, and may find a version in any tag with a number.
_NUMBERED_TAG = r"(?!debian/)\D*(\d+(?:\.\d+)*)"


class _Revision(NamedTuple):
    commit: str
    # Changes with the repository's tags, where they decide the commit's version.
    tags_digest: str = ""


def fetch_source(source: ArchiveSource | GitSource, directory: Path) -> Path:
    """Fetch the source into the cache, and return its path. Local paths start at `directory`.

    For git, a file `describe` beside that path holds the tag, as `git describe --long` prints it.
    """
    cache = Cache(settings.cache_directory())
    if isinstance(source, ArchiveSource):
        entry = _fetch_archive(cache, source, directory)
    else:
        entry = _fetch_revision(cache, source, directory)
    # In a cache that lies in a work tree, git must not choose among the files.
    if not (entry / ".gitignore").exists():
        write_text(entry / ".gitignore", "*\n")
    return (entry / "source").resolve()


def source_entries(cache: Cache, source: ArchiveSource | GitSource, directory: Path) -> list[Path]:
    """Return the cache entries from which `fetch_source` takes the source when it is offline."""
    if isinstance(source, ArchiveSource):
        return [cache.root / "sources" / source.sha256]
    url = _url(source, directory)
    answer = _answer_file(cache, url, source.rev)
    commit = source.rev if _is_full_hash(source.rev) else locked_commit(source, directory)
    revision = _Revision(commit) if commit else _last_answer(cache, answer)
    if revision is None:
        return []
    return [answer, cache.root / "sources" / _key_of(source, url, revision)]


def pin_revision(cache: Cache, source: GitSource, directory: Path) -> SourceLock | None:
    """Return a lock entry for the commit that a tag or branch names now, or None for a hash."""
    if _is_full_hash(source.rev):
        return None
    commit = _look_up(cache, _url(source, directory), source.rev).commit
    return SourceLock(git=source.git, rev=source.rev, commit=commit)


def _fetch_archive(cache: Cache, source: ArchiveSource, directory: Path) -> Path:
    def fill(entry: Path) -> None:
        with progress.step("fetch the source"), cache.scratch() as scratch:
            archive = directory / os.path.expanduser(source.url)
            if "://" in source.url:
                _require_network(source.url)
                archive = scratch / "download"
                fits = download(source.url, archive, _MAX_GIB << 30, "Check package.source.url.")
            elif archive.is_file():
                fits = archive.stat().st_size <= _MAX_GIB << 30
            else:
                raise BadInputError(f"package.source.url: {archive} is not a file")
            if not fits:
                raise BadInputError(
                    f"package.source.url: {source.url} is larger than the limit of {_MAX_GIB} GiB",
                    "Unpack it, and name its directory in package.source.",
                )
            if (found := sha256_of(archive)) != source.sha256:
                raise BadInputError(
                    f"{source.url} has the SHA-256 hash {found}, not {source.sha256}",
                    "If this is the archive that you mean, put its hash in package.source.sha256.",
                )
            (scratch / "files").mkdir()
            unpack = unzip if is_zip(archive) else untar
            try:
                unpack(archive, scratch / "files").rename(entry / "source")
            except BadInputError as error:
                raise BadInputError(error.message.replace(str(archive), source.url)) from error
            _drop_outward_links(entry / "source")

    return cache.entry("sources", source.sha256, fill)


def _fetch_revision(cache: Cache, source: GitSource, directory: Path) -> Path:
    url = _url(source, directory)
    options: tuple[str, ...] = ("-c", "core.autocrlf=false")
    # A repository on this machine may have its submodules here too. One from elsewhere may not.
    if _is_local(url):
        options += ("-c", "protocol.file.allow=always")
    locked = None if _is_full_hash(source.rev) else locked_commit(source, directory)
    revision = _Revision(locked) if locked else _look_up(cache, url, source.rev)
    commit = revision.commit

    def fill(entry: Path) -> None:
        _require_network(url)
        git = Git(entry / "source", options=options)
        git.directory.mkdir()

        def run(name: str, *arguments: str) -> str:
            if not (result := git.attempt(name, *arguments, env=_NO_PROMPT)).ok:
                raise failure(f"git {name} of {source.git}", result.output, None, _GIT_REMEDY)
            return result.stdout

        def find_tag() -> NearestTag | None:
            tag = source.rev.removeprefix("refs/tags/")
            if re.match(_NUMBERED_TAG, tag) and run("ls-remote", "origin", f"refs/tags/{tag}"):
                return NearestTag(tag, 0)
            if (git.directory / ".git/shallow").exists():
                commits_only = ["--filter=tree:0", "--no-recurse-submodules"]
                run("fetch", "--unshallow", "--tags", *commits_only, "origin", commit)
            return nearest_tag(git) or nearest_tag(git, _NUMBERED_TAG)

        with progress.step("fetch the source"):
            run("init", "--quiet", "--template=")
            run("remote", "add", "origin", url)
            # Not every server gives out a single commit.
            if not git.attempt("fetch", "--depth=1", "origin", commit, env=_NO_PROMPT).ok:
                run("fetch", "--tags", "origin")
            if not git.resolve(f"{commit}^{{commit}}"):
                if not locked:
                    raise _no_revision(url, source.rev)
                raise BadInputError(
                    f"{LOCK_NAME} pins {source.rev} as {commit}, which {source.git} no longer has",
                    f"To take what {source.rev} names now, run `hipship sdk lock --update`.",
                )
            run("checkout", "--quiet", "--detach", commit)
            if source.submodules:
                run("submodule", "update", "--init", "--recursive")
            found = find_tag()
            description = f"{found.tag}-{found.distance}-g{commit[:7]}\n" if found else ""
            write_text(entry / "describe", description)
            remove_tree(git.directory / ".git")
            _drop_outward_links(git.directory)

    return cache.entry("sources", _key_of(source, url, revision), fill)


def _key_of(source: GitSource, url: str, revision: _Revision) -> str:
    return digest_of([without_credentials(url), source.rev, *revision, source.submodules])


def _answer_file(cache: Cache, url: str, revision: str) -> Path:
    """Return the file that keeps the server's last answer about a tag or branch."""
    return cache.root / "sources/names" / digest_of([without_credentials(url), revision])


def _last_answer(cache: Cache, file: Path) -> _Revision | None:
    return _Revision(*file.read_text().split()) if cache.use(file) else None


def _drop_outward_links(directory: Path) -> None:
    """Delete symlinks that point outside the source: they would give a build this host's files."""
    top = directory.resolve()
    outward = []
    for parent, directories, files in os.walk(top):
        paths = (Path(parent, name) for name in (*directories, *files))
        outward += [path for path in paths if leads_outside(path, top)]
    for link in outward:
        progress.note(f"left out {link.relative_to(top)}, a link that leads out of the source")
        link.unlink()


def _look_up(cache: Cache, url: str, revision: str) -> _Revision:
    """Ask the server which commit a tag or branch names. Offline, use its last answer."""
    if _is_full_hash(revision):
        return _Revision(revision)
    file = _answer_file(cache, url, revision)
    last = _last_answer(cache, file)
    is_short_hash = re.fullmatch(r"[0-9a-f]{7,39}", revision)
    # A name such as 20251201 only looks like a hash.
    if last and (settings.is_offline() or (is_short_hash and last.commit == revision)):
        return last
    _require_network(url)
    patterns = f"{revision}^{{}}", revision
    git = Git(cache.directory("sources", "names"))
    result = git.attempt("ls-remote", url, *patterns, "refs/tags/*", env=_NO_PROMPT)
    if not result.ok:
        remedy = _GIT_REMEDY
        if last:
            remedy += f" With --offline, hipship uses the commit that {revision} named last time."
        raise failure(f"asking {url} for {revision}", result.stderr.split("\n")[0], None, remedy)
    commits = {name: commit for commit, name in map(str.split, result.stdout.splitlines())}
    # NAME^{} is the commit of an annotated tag, so it goes first.
    names = (start + end for start in ("", "refs/tags/", "refs/heads/") for end in patterns)
    commit = next((commits[name] for name in names if name in commits), None)
    if not (commit or is_short_hash):
        raise _no_revision(url, revision)
    tags = {name: commits[name] for name in commits if name.startswith("refs/tags/")}
    is_version = f"refs/tags/{revision}" in tags and re.match(_NUMBERED_TAG, revision)
    found = _Revision(commit or revision, "" if is_version else digest_of(tags))
    write_text(file, f"{found.commit} {found.tags_digest}")
    return found


def _no_revision(url: str, revision: str) -> BadInputError:
    return BadInputError(f"package.source.rev: {url} has no commit, tag or branch {revision!r}")


def _url(source: GitSource, directory: Path) -> str:
    is_path = not re.match(r"[^/]+:", source.git)
    return str((directory / os.path.expanduser(source.git)).resolve()) if is_path else source.git


def _is_full_hash(revision: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", revision))


def _is_local(url: str) -> bool:
    return url.startswith(("/", "file:"))


def _require_network(url: str) -> None:
    if not _is_local(url):
        settings.require_network(f"the source {url}")
