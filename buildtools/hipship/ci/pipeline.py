"""What the pipelines of all CI systems share: their shell commands, and their YAML file."""

import difflib
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml

from hipship.config.model import Ci
from hipship.util.errors import BadInputError, StepFailedError
from hipship.util.files import digest_of, read_user_text, write_text

# The shell commands of a pipeline, which are the same for each CI system.

RESULTS, EARLIER, REPORT = "hipship-ci/results", "hipship-ci/earlier", "hipship-ci/report"
ARTIFACTS = "hipship-ci/dist"
# The parts of hipship's cache that hold SDKs. Builds and logs are each run's own.
CACHED_DIRECTORIES = ("sdks", "probes", "sysroots", "python", "wheel-sets")

_AS_ROOT = """\
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi; }
need() {
  missing=
  for package; do
    dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null |
      grep -qx installed || missing="$missing $package"
  done
  [ -n "$missing" ] || return 0
  as_root apt-get update -qq
  # shellcheck disable=SC2086
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
}
"""

_GIT = "command -v git >/dev/null || need ca-certificates git\n"
_FOR_PATCHES = "command -v patch >/dev/null || need patch\n"

_SANDBOX = """\
need bubblewrap ca-certificates debian-archive-keyring mmdebstrap mount uidmap
# Ubuntu keeps user namespaces from ordinary users, and SDKs need them.
switch=/proc/sys/kernel/apparmor_restrict_unprivileged_userns
if [ "$(id -u)" != 0 ] && grep -qsx 1 "$switch"; then
  as_root sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
fi
"""

_VENV = """\
python3 -c 'import ensurepip' 2>/dev/null || need ca-certificates python3-venv
python3 -m venv --clear "$HIPSHIP_VENV"
{variables}"$HIPSHIP_VENV/bin/pip" install --quiet {requirement}
# So that none of this is taken for the project's source.
mkdir -p hipship-ci
echo '*' >hipship-ci/.gitignore
"""

# The virtual environment is never activated: tests with no sandbox take the job's own Python.
_HIPSHIP = '"$HIPSHIP_VENV/bin/hipship"'
_FORK = "${HIPSHIP_FORK:+--fork}"
_SPLIT = "# shellcheck disable=SC2086\n"


@dataclass(frozen=True)
class Scripts:
    """The commands of a recipe's jobs.

    They read $HIPSHIP_VENV, $HIPSHIP_TIER, $HIPSHIP_FORK and, in the matrix, $HIPSHIP_FLAGS.
    """

    config: Ci
    # As the repository's root names it.
    recipe: str
    # What pip installs.
    requirement: str

    @property
    def install_git(self) -> str:
        """Most images have none, and a checkout or pip may need it."""
        return _AS_ROOT + _GIT

    @property
    def install(self) -> str:
        variables = ""
        if self.config.constraints:
            # --constraint would not reach the build of hipship. From pip 25.3, the second does.
            file = shlex.quote(self.config.constraints)
            variables = f"PIP_CONSTRAINT={file} PIP_BUILD_CONSTRAINT={file} "
        requirement = shlex.quote(self.requirement)
        return self.install_git + _VENV.format(variables=variables, requirement=requirement)

    @property
    def install_for_job(self) -> str:
        sandbox = "".join(f"  {line}\n" for line in _SANDBOX.splitlines())
        return f'{self.install}{_FOR_PATCHES}if [ "$HIPSHIP_SANDBOX" = true ]; then\n{sandbox}fi\n'

    def check(self, system: str, file: str) -> str:
        return f"{self._hipship(f'ci {system}')} --check --output {shlex.quote(file)}"

    def plan(self, flags: str) -> str:
        return f'{self._hipship("ci plan")} --tier "$HIPSHIP_TIER" {_FORK} {flags}'

    @property
    def build(self) -> str:
        return self._in_matrix("build", "--output")

    @property
    def test(self) -> str:
        return self._in_matrix("test", "--artifacts")

    def _in_matrix(self, command: str, flag_for_artifacts: str) -> str:
        directories = f"{flag_for_artifacts} {ARTIFACTS} --results {RESULTS}"
        return f"{_SPLIT}{self._hipship(command)} $HIPSHIP_FLAGS {directories}\n"

    def report(self, markdown: str) -> str:
        """The plan is made again, so that it counts even if no job left anything."""
        return (
            f"{self.plan(f'--results {RESULTS}')}\nmkdir -p {EARLIER}\n"
            f"{_HIPSHIP} report {RESULTS} --against {EARLIER} --markdown {markdown} \\\n"
            f"  --html {REPORT}/index.html --junit {REPORT}/junit.xml\n"
        )

    @property
    def keep_results(self) -> str:
        return f"rm -rf {EARLIER}\ncp -r {RESULTS} {EARLIER}\n"

    def _hipship(self, command: str) -> str:
        return f"{_HIPSHIP} {command} {shlex.quote(self.recipe)}"


# A pipeline as YAML, and whether the committed one is stale or edited.

_MARK = "# Written by `hipship ci"
_CHECKSUM = re.compile(r"^# Checksum: (\w+)\n", re.MULTILINE)
_DIFF_LINES = 30


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _text)


def as_yaml(system: str, pipeline: Mapping[str, object]) -> str:
    body = yaml.dump(pipeline, Dumper=_Dumper, sort_keys=False, width=1000, allow_unicode=True)
    title = f"{_MARK} {system}`. Change the recipe, and run that again.\n"
    return f"{title}# Checksum: {_checksum(title + body)}\n{body}"


def _content(text: str) -> str:
    """Return what the checksum covers: all but its own line and the final newlines."""
    return _CHECKSUM.sub("", text, count=1).rstrip()


def _checksum(text: str) -> str:
    return digest_of(_content(text))[:16]


def write_pipeline(file: Path, text: str) -> None:
    """Write the pipeline, unless that would lose something that a person wrote."""
    earlier = read_user_text(file) if file.exists() else ""
    if _content(earlier) not in ("", _content(text)):
        _require_unedited(file, earlier)
    # A link stays a link.
    target = file.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    write_text(target, text)


def _require_unedited(file: Path, text: str) -> None:
    if _MARK not in text:
        raise BadInputError(
            f"{file} was not written by hipship, so it is kept",
            "Name another file with --output; GitLab can `include` it.",
        )
    remedy = (
        "Move it away and run this again, then compare the two. Changes belong in the recipe's"
        " [ci] table, and jobs of your own in ci.checks or another file."
    )
    checksum = _CHECKSUM.search(text)
    if not checksum:
        raise BadInputError(f"{file} has no checksum and may hold edits, so it is kept", remedy)
    if checksum[1] != _checksum(text):
        raise BadInputError(f"{file} was edited after hipship wrote it, so it is kept", remedy)


def check_pipeline(file: Path, text: str, command: str) -> None:
    remedy = f"Run `{command}`, and commit the file."
    if not file.exists():
        raise StepFailedError(f"{file} does not exist", remedy)
    old, new = (_content(each).splitlines() for each in (read_user_text(file), text))
    if diff := list(
        difflib.unified_diff(old, new, "committed", "from the recipe", n=1, lineterm="")
    ):
        raise StepFailedError("\n".join([f"{file} is stale:", *diff[:_DIFF_LINES]]), remedy)
