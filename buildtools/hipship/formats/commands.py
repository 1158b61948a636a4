"""The recipe's own commands, and what a build that wants the network is told."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hipship.base.errors import StepFailedError
from hipship.base.network import is_offline
from hipship.formats.interface import BuildContext
from hipship.sdk.shell import Shell

# From the resolver, the kernel, curl, wget, git, CMake, pip and cargo.
_NETWORK_FAILURE = re.compile(
    r"^.*(Could(n't| not) resolve (host|proxy)|[Tt]emporary failure (in name resolution|resolving)"
    r"|Name or service not known|unable to resolve host|Network is unreachable"
    r"|Connection refused|Could(n't| not) connect to server|Failed to establish a new connection"
    r"|could not find git for clone|Each download failed"
    r"|FETCHCONTENT_FULLY_DISCONNECTED is set).*$",
    re.MULTILINE,
)


def run_commands(shell: Shell, key: str, commands: Sequence[str]) -> None:
    for command in commands:
        first, *others = command.strip().splitlines() or [""]
        shell.check(f"{key} `{first}{' ...' * bool(others)}`", ["sh", "-ec", command])


@contextmanager
def explaining_network(build: BuildContext) -> Iterator[None]:
    try:
        yield
    except StepFailedError as error:
        log = error.log.read_text(errors="replace") if error.log else ""
        # The command that failed: an earlier one may have tried, and done without.
        attempt = _NETWORK_FAILURE.search(log.rpartition("\n$ ")[2])
        if build.sandbox.network or not attempt:
            raise
        allow = "set network = true under [build]"
        if build.settings.network and is_offline():
            allow = "run without --offline"
        if "find git" in attempt[0]:
            allow += ", and add git to build.packages"
        raise StepFailedError(
            f"the build tried to use the network, and has none: {attempt[0].strip()[:300]}\n"
            f"  {error.message}",
            "Put what it downloads in build.packages, build.requires or the source. "
            f"To allow downloads, which no lock pins, {allow}.",
            error.log,
        ) from error
