"""Keeps URL credentials and the environment's secrets out of what hipship prints or stores.

A build or test with no sandbox has the host's environment, and pipelines publish its log.
"""

import functools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

# A token can be the user name, but not for ssh. People leave a / in a password unescaped.
_USER = r"(?:[^\s/:@\[]*:(?!\d+/)\S*|(?<!ssh://)[^\s/]+)@"
_URL = re.compile(
    rf""":(?://|(?<=http:)/|(?<=https:)/)  # A URL that was taken for a path has one slash.
        (?P<user>{_USER})?
        [\w.:\[\]-]*(?P<conda_token>/t/[\w-]+(?=/))?
        (?:(?!://)[^\s?])*(?P<query>\?\S*[^\s'"`.,:;)>])?""",
    re.VERBOSE,
)
_MASKS = {"user": "***@", "conda_token": "/t/***", "query": "?***"}
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|APIKEY|(^|_)(KEY|PASS|PAT|AUTH|JWT))"
    r"S?(_|$)",
    re.IGNORECASE,
)
# A shorter value, such as `true`, would be found in any text.
_MIN_SECRET_LENGTH = 8


def split_user(url: str) -> tuple[str, str]:
    """Return the URL without its `user:password@`, and that `user:password`, if it has one."""
    found = _URL.search(url)
    if not (found and found["user"]):
        return url, ""
    # After an @ and the server's name, a further @ belongs to the path.
    user = re.sub(r"(@[^/@]*)/.*", r"\1", found["user"]).rpartition("@")[0]
    return url.replace(f"://{user}@", "://", 1), user


def without_credentials(url: str) -> str:
    """Return the URL as it is stored and compared: without its user, password and query."""
    if "://" not in url:
        return url
    return split_user(url)[0].partition("?")[0]


def mask_urls(text: str) -> str:
    """Return the text with the credentials of each URL in it masked."""

    def mask(url: re.Match[str]) -> str:
        result = url[0]
        for part in reversed(_MASKS):
            if url[part]:
                start, end = url.start(part) - url.start(), url.end(part) - url.start()
                result = result[:start] + _MASKS[part] + result[end:]
        return result

    return _URL.sub(mask, text)


def mask_secrets(text: str) -> str:
    """Return the text with the environment's secrets and the credentials of URLs masked."""
    for secret, mask in _environment_secrets():
        text = text.replace(secret, mask)
    return mask_urls(text)


def mask_log(log: Path, start: int = 0) -> None:
    """Mask the secrets in a log from offset `start` on. Nothing may be writing to it."""
    with log.open("r+b") as stream:
        if all(text == mask_secrets(text) for text in _blocks(stream, start)):
            return
        with tempfile.TemporaryFile(dir=log.parent) as rest:
            rest.writelines(os.fsencode(mask_secrets(text)) for text in _blocks(stream, start))
            rest.seek(0)
            stream.truncate(stream.seek(start))
            shutil.copyfileobj(rest, stream)


def _blocks(stream: BinaryIO, start: int) -> Iterator[str]:
    stream.seek(start)
    while lines := stream.readlines(1 << 20):
        yield os.fsdecode(b"".join(lines))


@functools.cache
def _environment_secrets() -> list[tuple[str, str]]:
    """Return (secret, replacement) for tokens and passwords in the environment, longest first."""
    masks: dict[str, str] = {}
    for name, value in os.environ.items():
        for url in _URL.finditer(value):
            masks |= {url[part]: mask for part, mask in _MASKS.items() if url[part]}
        is_file = value.startswith("/") and os.path.exists(value)
        if _SECRET_NAME.search(name) and not is_file:
            lines = map(str.strip, value.splitlines())
            masks |= {line: "***" for line in lines if len(line) >= _MIN_SECRET_LENGTH}
    return sorted(masks.items(), key=lambda pair: -len(pair[0]))
