"""Chooses the pip requirement by which a pipeline installs hipship.

The default is never a bare name: hipship is on no public index, so anyone could register it there.
"""

import filecmp
import json
import re
from importlib.metadata import distributions
from pathlib import Path
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

import hipship
from hipship.util.errors import BadInputError
from hipship.util.git import Git
from hipship.util.secrets import without_credentials

_PACKAGE = Path(hipship.__file__).resolve().parent
# The package's path in hipship's repository.
_IN_CHECKOUT = "buildtools/hipship"
# These hosts serve each repository at the same path over HTTPS, for which a runner needs no key.
_FORGES = ("github.com", "gitlab.com", "codeberg.org", "bitbucket.org")
# git's short form of an ssh URL, such as git@host:team/project.git.
_SCP_STYLE = re.compile(r"([^/:]+):(?!//|:)/?(.+)")


class UnknownOriginError(BadInputError):
    """The running hipship has no source that a CI runner could install it from."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"ci.hipship is required, since {reason}",
            "Set what the pipeline installs in the recipe's [ci] table, such as"
            ' hipship = "git+https://HOST/hipship.git@COMMIT", or a path in your repository.',
        )


def hipship_requirement(configured: str | None) -> str:
    """Return `ci.hipship`, or else the URL and commit that the running hipship came from.

    The hipship that pip installs from that URL gives the same answer, as `--check` needs.
    """
    if configured and without_credentials(configured) != configured:
        raise BadInputError(
            "ci.hipship has credentials or a query in its URL, which the pipeline would show",
            "Remove that part. Credentials belong in the runners' ~/.netrc.",
        )
    if configured:
        return configured
    installed = next(iter(distributions(name="hipship", path=[str(_PACKAGE.parent)])), None)
    if not installed:
        # An editable install, or PYTHONPATH.
        return _from_checkout(_PACKAGE.parent.parent)
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    subdirectory = origin.get("subdirectory", "")
    if "dir_info" in origin:
        return _from_checkout(Path(url2pathname(urlsplit(origin["url"]).path), subdirectory))
    if origin.get("vcs_info", {}).get("vcs") != "git":
        raise UnknownOriginError("this hipship was not installed from git")
    url = _url_for_runners(origin["url"])
    if not url:
        raise UnknownOriginError("this hipship came from a repository that a runner can't fetch")
    return _git_requirement(url, origin["vcs_info"]["commit_id"], subdirectory)


def _from_checkout(directory: Path) -> str:
    """Return a pip git URL for a checkout's HEAD. Raise unless that is pushed and is what runs."""
    git = Git(directory)
    if not directory.is_dir():
        raise UnknownOriginError(f"this hipship came from {directory}, which is gone")
    # An enclosing repository that does not track the package belongs to another project.
    tracked = git.attempt("ls-tree", "-rz", "--name-only", "--full-tree", f"HEAD:./{_IN_CHECKOUT}")
    if not tracked.ok:
        raise UnknownOriginError(f"git finds no commit of this hipship in {directory}")
    names = tracked.stdout.split("\0")[:-1]
    _, changed, missing = filecmp.cmpfiles(directory / _IN_CHECKOUT, _PACKAGE, names, shallow=False)
    if changed or missing:
        raise UnknownOriginError(f"{directory} has changed since this hipship was installed")
    if git("diff", "--name-only", "HEAD", "--", _IN_CHECKOUT):
        raise UnknownOriginError(f"this hipship has changes that are not committed in {directory}")
    commit = git("rev-parse", "HEAD").strip()
    for remote in sorted(git("remote").split(), key=lambda name: name != "origin"):
        url = _url_for_runners(git("remote", "get-url", "--", remote).strip())
        if url and git("for-each-ref", "--contains", commit, f"refs/remotes/{remote}/"):
            return _git_requirement(url, commit, git("rev-parse", "--show-prefix").rstrip("/\n"))
    reason = f"no remote of {directory} that a runner can fetch has {commit[:12]} on a branch"
    raise UnknownOriginError(reason)


def _url_for_runners(remote: str) -> str | None:
    """Return a git URL for CI runners, without credentials. None for a path or a personal login."""
    if short := _SCP_STYLE.fullmatch(remote):
        remote = f"ssh://{short[1]}/{short[2]}"
    try:
        url = urlsplit(without_credentials(remote))
    except ValueError:
        return None
    scheme, host = url.scheme.removeprefix("git+"), url.netloc.rpartition("@")[2]
    if scheme in ("https", "http", "git"):
        return f"{scheme}://{host}{url.path}"
    if scheme == "ssh" and url.hostname in _FORGES:
        return f"https://{url.hostname}{url.path}"
    if scheme == "ssh" and url.username == "git":
        return f"ssh://git@{host}{url.path}"
    return None


def _git_requirement(url: str, commit: str, subdirectory: str) -> str:
    fragment = f"#subdirectory={quote(subdirectory)}" if subdirectory else ""
    return f"git+{url}@{commit}{fragment}"
