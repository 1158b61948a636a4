"""What the pipelines of all CI systems share: their shell commands and their YAML file."""

import difflib
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import yaml

from hipship.ci.hipship_requirement import hipship_requirement
from hipship.config.loader import Recipe
from hipship.config.model import Ci
from hipship.util.errors import BadInputError, StepFailedError
from hipship.util.files import digest_of, read_user_text, write_text
from hipship.util.templates import render_template

Table = dict[str, object]

# The directories that jobs write, relative to the checkout.
RESULTS, EARLIER, REPORT = "hipship-ci/results", "hipship-ci/earlier", "hipship-ci/report"
ARTIFACTS = "hipship-ci/dist"
# The parts of hipship's cache that are kept between runs. Even an installed SDK needs `downloads`:
# tests unpack kernel data from packages that the distro may have dropped since.
CACHED_DIRECTORIES = ("downloads", "probes", "sysroots", "python", "wheel-sets")

# The virtual environment is never activated: tests with no sandbox use the job's own Python.
_HIPSHIP = '"$HIPSHIP_VENV/bin/hipship"'
_HEADER_START = "# Written by `hipship ci"
_CHECKSUM_LINE = re.compile(r"^# Checksum: (\w+)\n", re.MULTILINE)
_MAX_DIFF_LINES = 30


@dataclass(frozen=True)
class Scripts:
    """The shell commands of a recipe's jobs.

    They read $HIPSHIP_VENV, $HIPSHIP_TIER, $HIPSHIP_FORK and, in the matrix, $HIPSHIP_FLAGS.
    """

    config: Ci
    # The recipe's path, relative to the repository's root.
    recipe: str
    # What pip installs to get hipship.
    requirement: str

    @classmethod
    def for_recipe(cls, recipe: Recipe) -> "Scripts":
        path = path_in_repository(recipe.file)
        if path.split("/")[0] == ".." or "${{" in path:
            message = f"a pipeline in {_repository_root()} can't refer to {recipe.file}"
            raise BadInputError(message, "Run this in the repository that holds the recipe.")
        return cls(recipe.config.ci, path, hipship_requirement(recipe.config.ci.hipship))

    def install(self, *, with_hipship: bool = True, is_matrix_job: bool = False) -> str:
        """Return commands that install git, hipship and, in build and test jobs, SDK tools."""
        return render_template(
            __package__,
            "install.sh.jinja",
            requirement=self.requirement if with_hipship else None,
            constraints=self.config.constraints,
            is_matrix_job=is_matrix_job,
            quote=shlex.quote,
        )

    def check(self, system: str, file: Path) -> str:
        output = shlex.quote(path_in_repository(file))
        return f"{self._hipship(f'ci {system}')} --check --output {output}"

    def plan(self, flags: str) -> str:
        fork = "${HIPSHIP_FORK:+--fork}"
        return f'{self._hipship("ci plan")} --tier "$HIPSHIP_TIER" {fork} {flags}'

    def build(self) -> str:
        return self._in_matrix("build", "--output")

    def test(self) -> str:
        return self._in_matrix("test", "--artifacts")

    def report(self, markdown: str) -> str:
        """Return the summary job's commands. They list the planned cells, so lost jobs show up."""
        return (
            f"{self.plan(f'--results {RESULTS}')}\nmkdir -p {EARLIER}\n"
            f"{_HIPSHIP} report {RESULTS} --against {EARLIER} --markdown {markdown} \\\n"
            f"  --html {REPORT}/index.html --junit {REPORT}/junit.xml\n"
        )

    def keep_results(self) -> str:
        return f"rm -rf {EARLIER}\ncp -r {RESULTS} {EARLIER}\n"

    def _in_matrix(self, command: str, artifacts_flag: str) -> str:
        flags = f"$HIPSHIP_FLAGS {artifacts_flag} {ARTIFACTS} --results {RESULTS}"
        return f"# shellcheck disable=SC2086\n{self._hipship(command)} {flags}\n"

    def _hipship(self, command: str) -> str:
        return f"{_HIPSHIP} {command} {shlex.quote(self.recipe)}"


@dataclass(frozen=True)
class Pipeline:
    """A generated pipeline, and the file that it belongs in."""

    # The sub-command of `hipship ci` that generates it.
    command: str
    file: Path
    scripts: Scripts
    document: Table

    def as_yaml(self) -> str:
        """Return the pipeline's YAML, with a checksum in its header to detect later edits."""
        body = yaml.dump(
            self.document, Dumper=_Dumper, sort_keys=False, width=1000, allow_unicode=True
        )
        header = f"{_HEADER_START} {self.command}`. Change the recipe, and run that again.\n"
        return f"{header}# Checksum: {_checksum(header + body)}\n{body}"

    def write(self) -> None:
        """Write the pipeline's file. Raise if a person wrote or edited the existing one."""
        text = self.as_yaml()
        old_text = read_user_text(self.file) if self.file.exists() else ""
        if _content(old_text) not in ("", _content(text)):
            _require_unedited(self.file, old_text)
        target = self.file.resolve()  # A symbolic link stays a link.
        target.parent.mkdir(parents=True, exist_ok=True)
        write_text(target, text)

    def check(self) -> None:
        """Raise StepFailedError if the pipeline's file is missing or doesn't match the recipe."""
        words = [self.command, self.scripts.recipe, "--output", path_in_repository(self.file)]
        remedy = f"Run `hipship ci {shlex.join(words)}`, and commit the file."
        if not self.file.exists():
            raise StepFailedError(f"{self.file} does not exist", remedy)
        old = _content(read_user_text(self.file)).splitlines()
        new = _content(self.as_yaml()).splitlines()
        diff = difflib.unified_diff(old, new, "committed", "from the recipe", n=1, lineterm="")
        if lines := list(diff)[:_MAX_DIFF_LINES]:
            raise StepFailedError("\n".join([f"{self.file} is stale:", *lines]), remedy)


class _Dumper(yaml.SafeDumper):
    """Writes scripts as literal blocks, and repeats a value where YAML would use an alias."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, "|" if "\n" in data else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def default_file(name: str) -> Path:
    """Return the path from the working directory to a file under the repository's root."""
    return Path(os.path.relpath(_repository_root() / name))


def path_in_repository(path: Path) -> str:
    """Return a path relative to the repository's root, with ./ in front if it starts with -."""
    relative = os.path.relpath(path.resolve(), _repository_root())
    return f"./{relative}" if relative.startswith("-") else relative


def _repository_root() -> Path:
    """Return the top of the git work tree, or the working directory if it is in none."""
    here = Path.cwd()
    return next((path for path in (here, *here.parents) if (path / ".git").exists()), here)


def _content(text: str) -> str:
    """Return a pipeline's text as it is hashed: without the checksum line and final newlines."""
    return _CHECKSUM_LINE.sub("", text, count=1).rstrip()


def _checksum(text: str) -> str:
    return digest_of(_content(text))[:16]


def _require_unedited(file: Path, text: str) -> None:
    if _HEADER_START not in text:
        remedy = "Name another file with --output; GitLab can `include` it."
        raise BadInputError(f"{file} was not written by hipship, so it is not replaced", remedy)
    remedy = (
        "Move it away and run this again, then compare the two. Changes belong in the recipe's"
        " [ci] table, and jobs of your own in ci.checks or another file."
    )
    checksum = _CHECKSUM_LINE.search(text)
    if not checksum:
        raise BadInputError(
            f"{file} has no checksum and may hold edits, so it is not replaced", remedy
        )
    if checksum[1] != _checksum(text):
        raise BadInputError(
            f"{file} was edited after hipship wrote it, so it is not replaced", remedy
        )
