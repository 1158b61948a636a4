"""Keeps credentials and secrets out of all that hipship prints or stores."""

import functools
import mmap
import os
import re
from pathlib import Path

# Keeping the credentials in a URL out of all that hipship prints or stores.

# A token can be the user's name, but not for ssh. People leave a / in a password unescaped.
_USER = r"(?:[^\s/:@\[]*:(?!\d+/)\S*|(?<!ssh://)[^\s/]+)@"
_SECRET = re.compile(
    rf"""(?:://|(?<=http):/|(?<=https):/)  # A URL that was taken for a path has one slash.
        (?P<user>{_USER})?
        [\w.:\[\]-]*(?P<conda_token>/t/[\w-]+(?=/))?
        (?:(?!://)[^\s?])*(?P<query>\?\S*[^\s'"`.,:;)>])?""",
    re.VERBOSE,
)
_MASKS = {"user": "***@", "conda_token": "/t/***", "query": "?***"}


def split_user(url: str) -> tuple[str, str]:
    """Return the URL without its `user:password@`, and that `user:password`, if it has one."""
    found = _SECRET.search(url)
    if not (found and found["user"]):
        return url, ""
    # After an @ and the server's name, a further @ is the path's.
    user = re.sub(r"(@[^/@]*)/.*", r"\1", found["user"]).rpartition("@")[0]
    return url.replace(f"://{user}@", "://", 1), user


def without_credentials(url: str) -> str:
    """Return the URL as it is stored and compared: without its user, password and query."""
    if "://" not in url:
        return url
    return split_user(url)[0].partition("?")[0]


def redact(text: str) -> str:
    """Return the text with the credentials of each URL in it masked."""

    def mask(url: re.Match[str]) -> str:
        masked = url[0]
        for part in reversed(_MASKS):
            if url[part]:
                start, end = url.start(part) - url.start(), url.end(part) - url.start()
                masked = masked[:start] + _MASKS[part] + masked[end:]
        return masked

    return _SECRET.sub(mask, text)


def redact_log(log: Path, output: str) -> None:
    """Mask the credentials from the environment's URLs that a command's `output` put in its log.

    They are overwritten in place, because another command may be appending to the log.
    """
    urls = [url for value in os.environ.values() for url in _SECRET.finditer(value)]
    secrets = [part for url in urls for part in url.groups() if part and part in output]
    if not secrets:
        return
    with log.open("r+b") as stream, mmap.mmap(stream.fileno(), 0) as contents:
        for secret in map(os.fsencode, secrets):
            while (start := contents.find(secret)) >= 0:
                contents[start : start + len(secret)] = b"*" * len(secret)


# Masking secrets in logs and results, which pipelines publish.
#
# A test or a build with no sandbox has the host's environment, and a traceback may print it.

_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|APIKEY|(^|_)(KEY|PASS|PAT|AUTH|JWT))"
    r"S?(_|$)",
    re.IGNORECASE,
)
# A shorter value, such as `true`, would be found in any text.
_SHORTEST = 8


@functools.cache
def _secret_values() -> list[str]:
    """Return each line of each variable that is named like a secret, the longest first."""
    lines = set()
    for name, value in os.environ.items():
        names_a_file = value.startswith("/") and os.path.exists(value)
        if _SECRET_NAME.search(name) and not names_a_file:
            lines |= {line.strip() for line in value.splitlines()}
    return sorted((line for line in lines if len(line) >= _SHORTEST), key=len, reverse=True)


def masked(text: str) -> str:
    """Return the text without the environment's secrets, and without the credentials of URLs."""
    for value in _secret_values():
        text = text.replace(value, "***")
    return redact(text)
