"""A project's version: where it is stated, and reading it there without running the project."""

import re
import tempfile
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from hipship.config.loader import Recipe, has_python, read_toml
from hipship.project.cmake import Call, read_calls
from hipship.project.python import read_setup
from hipship.registry import FORMATS
from hipship.util import progress
from hipship.util.errors import BadInputError
from hipship.util.files import read_user_text
from hipship.util.git import Git

GIT, CHANGELOG = "git", "debian/changelog"

_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "CMakeLists.txt")
_PLAIN_FILES = ("VERSION", "VERSION.txt", "version.txt")
_MODULES = ("__about__.py", "_version.py", "__version__.py", "version.py", "__init__.py")
_ASSIGNMENT = re.compile(r"""(?mi)^_*version_* *(?:: *str *)?= *["']?([\w.!+-]+)["']?\s*(#|$)""")
_NUMBERS = re.compile(r"\d+(\.\d+)*")
_SCM = re.compile(
    r"(?i)(tool|metadata)\.setuptools[-_]scm|setuptools[-_]scm(\[simple| import)|use_scm_version"
    r"|source\s*=\s*.vcs"
)
_OTHER_GIT_TOOLS = re.compile(r"(?i)versioneer|versioningit|dunamai|(git|dynamic)[-_]versioning")
_CHANGELOG_HEAD = re.compile(r"\s*\S+ \((\S+)\)")


@dataclass(frozen=True)
class _Described:
    """What `git describe` says: the nearest tag, and the number of commits since."""

    tag: str
    distance: int

    @classmethod
    def parse(cls, output: str) -> "_Described | None":
        found = re.fullmatch(r"(.+)-(\d+)-g\w+", output.strip())
        return cls(found[1], int(found[2])) if found else None


def versions_of(recipe: Recipe, formats: Collection[str]) -> dict[str, str | None]:
    """Return the version for each format's build, or None where the build finds its own."""
    package = recipe.config.package
    version = _required(recipe, package.version_from) if package.version_from else package.version
    versions: dict[str, str | None] = dict.fromkeys(formats, version)
    wheels = [name for name in formats if FORMATS[name].is_python]
    if wheels and not version:
        versions |= dict.fromkeys(wheels, _for_wheels(recipe))
    return versions


def _for_wheels(recipe: Recipe) -> str | None:
    """Return the version of a project whose build can't find it, as one that asks git can't."""
    project = recipe.project
    if "SETUPTOOLS_SCM_PRETEND_VERSION" in recipe.config.build.environment:
        return None
    if not has_python(project) and _cmake_decides(project):
        return None
    origin = find_origin(project, _packaging(recipe))
    if origin == GIT:
        return _from_git(recipe)
    if origin and not has_python(project):
        return read_version(origin, project, _packaging(recipe))
    return None


def find_origin(project: Path, packaging: Path) -> str | None:
    """Return where a project keeps its version, as package.version-from names it.

    `packaging` holds its debian/. None means that only the project's own build can tell.
    """
    if has_python(project):
        code = _python_packaging(project)
        if stated := _first_stating(("pyproject.toml", "setup.py"), project):
            return stated
        if _SCM.search(code) or _OTHER_GIT_TOOLS.search(code):
            return GIT
        if stated := _first_stating(_named_by_python_packaging(project), project):
            return stated
        return GIT if re.search(r"git\W+describe", code) else None
    if _cmake_asks_git(project):
        return GIT
    stated = _first_stating(("CMakeLists.txt", *_PLAIN_FILES), project)
    if packaged := read_version(CHANGELOG, project, packaging):
        own = stated and read_version(stated, project, packaging)
        # A distro, whose packaging watches upstream, may number a library by its ROCm release.
        if not own or Version(packaged) > Version(own) or (packaging / "debian/watch").exists():
            return CHANGELOG
    if stated or (_cmake_decides(project) and not _describe(project)):
        return stated
    return GIT


def is_read_by_build(origin: str, project: Path) -> bool:
    """Return whether a wheel's build reads its version there by itself, after the patches."""
    return origin in _BUILD_FILES or origin in _named_by_python_packaging(project)


def read_version(origin: str, project: Path, packaging: Path) -> str | None:
    """Return the version that git's tags or a file state, in the form of PEP 440."""
    if origin == GIT:
        described = _describe(project)
        return _version_at(described, project) if described else None
    file = (packaging if origin == CHANGELOG else project) / origin
    if not file.is_file():
        return None
    if file.name == "changelog":
        head = _CHANGELOG_HEAD.match(read_user_text(file))
        return from_distro(upstream_part(head[1])) if head else None
    if file.name == "CMakeLists.txt":
        return _from_cmake(file.parent)
    if file.name == "pyproject.toml":
        return _public(_table(read_toml(file), "project").get("version"))
    if file.name == "setup.py":
        return _public(read_setup(file)[0].get("version"))
    if file.suffix in (".py", ".cfg"):
        assigned = _ASSIGNMENT.search(read_user_text(file))
        return _public(assigned[1]) if assigned else None
    return _public(read_user_text(file))


def to_distro(version: str) -> str:
    """Write a PEP 440 version so that dpkg and rpm sort it as pip does."""
    parsed = Version(version)
    text = ".".join(map(str, parsed.release))
    if parsed.pre:
        text += f"~{parsed.pre[0]}{parsed.pre[1]}"
    if parsed.post is not None:
        text += f"+post{parsed.post}"
    if parsed.dev is not None:
        text += f"~~dev{parsed.dev}"
    return text


def from_distro(version: str) -> str | None:
    """Return the PEP 440 version for a distro's upstream version, such as 1.2~rc1+dfsg."""
    plain = re.sub(r"^.*\+really\.?|[+~.](dfsg|ds|repack|rocm)[\w.]*", "", version)
    if exact := _public(re.sub(r"[+~]+", ".", plain)):
        return exact
    # A snapshot, such as 0.0~git20231202.5354032.
    snapshot = re.match(r"(\d+(?:\.\d+)*)(~?)\D*(\d*)", plain)
    if snapshot is None:
        return None
    return _public(f"{snapshot[1]}.{'dev' if snapshot[2] else 'post'}{snapshot[3]}")


def is_of_release(packaged: str, version: str) -> bool:
    """Return whether a distro's upstream version is this one, or that with a packager's suffix."""
    suffixed = rf"{re.escape(to_distro(version))}([+^](?!post)|ubuntu|build)"
    return from_distro(packaged) == version or bool(re.match(suffixed, packaged))


def upstream_part(debian_version: str) -> str:
    return re.sub(r"^\d+:|-[^-]*$", "", debian_version)


def _required(recipe: Recipe, origin: str) -> str:
    if origin == GIT:
        version = _from_git(recipe)
        problem = f"{recipe.project} has no git tag that names a version"
    else:
        version = read_version(origin, recipe.project, _packaging(recipe))
        problem = f"found no version in {origin}"
    if version is None:
        raise BadInputError(
            f"{recipe.file}: package.version-from: {problem}",
            "Give the project a version there, or set package.version in place of that key.",
        )
    return version


def _packaging(recipe: Recipe) -> Path:
    return recipe.directory if (recipe.directory / CHANGELOG).is_file() else recipe.source


def _from_git(recipe: Recipe) -> str | None:
    """Return the version by the tags, else an unpacked source package's, else the recipe's."""
    if recipe.is_fetched:
        file = recipe.source.with_name("describe")
        described = _Described.parse(file.read_text()) if file.exists() else None
    else:
        described = _describe(recipe.project)
    described = described or _exported(recipe.source)
    if described:
        return _version_at(described, recipe.project)
    metadata = recipe.project / "PKG-INFO"
    if metadata.is_file() and (line := re.search("(?m)^Version: (.+)", read_user_text(metadata))):
        return _public(line[1])
    changelog = recipe.source / CHANGELOG
    head = changelog.is_file() and _CHANGELOG_HEAD.match(read_user_text(changelog))
    if head and "+rocm" in head[1]:
        return from_distro(upstream_part(head[1]))
    fallback = recipe.config.package.version
    git = None if recipe.is_fetched else _tracking(recipe.project)
    is_shallow = git and git("rev-parse", "--is-shallow-repository").strip() == "true"
    # A recipe that is not committed yet is someone's first trial, and makes no release.
    is_trial = git and fallback and not git.attempt("ls-files", "--", str(recipe.file)).stdout
    if is_shallow and not is_trial:
        raise BadInputError(
            f"the version comes from git's tags, and {recipe.source} is a shallow clone",
            "Run `git fetch --unshallow --tags`. In CI, check out the whole history.",
        )
    if fallback:
        progress.note(f"no git tag names a version yet, so it is {fallback}")
    return fallback


def _exported(source: Path) -> _Described | None:
    """Return the description that `git archive` has filled in, for a project that asks it to."""
    file = source / ".git_archival.txt"
    named = file.is_file() and re.search(r"(?m)^describe-name: ([^$\s]+)$", read_user_text(file))
    if not named:
        return None
    return _Described.parse(named[1]) or _Described(named[1], 0)


def _tracking(project: Path) -> Git | None:
    """Return the checkout whose last commit has the project: another's tags say nothing of it."""
    git = Git.reading(project)
    return git if git and git.resolve("HEAD:./") else None


def _describe(project: Path) -> _Described | None:
    git = _tracking(project)
    if git is None:
        return None
    settings = _scm_settings(project)
    command = settings.get("git_describe_command", "")
    words = command if isinstance(command, str) else " ".join(command)
    patterns = re.findall(r"--match[= ]['\"]?([^\s'\"]+)", words)
    form = "--format=%(refname:strip=2) %(tag)"
    lines = git("tag", "--list", "--no-column", "--merged=HEAD", form, *patterns).splitlines()
    # `git describe` calls a renamed tag by the name that it was annotated with.
    annotated = {words[0]: words[-1] for words in map(str.split, lines)}
    tag_pattern = settings.get("tag_regex")
    versions = {tag: version for tag in annotated if (version := _of_tag(tag, tag_pattern))}
    # Beside other versions, nightly-20250101 and issue-42 are bookmarks.
    releases = {tag: versions[tag] for tag in versions if not re.fullmatch(r"[^.]*[-_/]\d+", tag)}
    versions = releases or versions
    if not versions:
        return None
    matches = (f"--match={tag}" for tag in versions)
    nearest = _Described.parse(git("describe", "--tags", "--long", *matches))
    assert nearest
    name = next(tag for tag in versions if nearest.tag in (tag, annotated[tag]))
    # Of several tags on one commit, git would take any.
    twins = git("tag", "--no-column", f"--points-at=refs/tags/{name}^{{commit}}").split()
    highest = max(versions.keys() & twins, key=lambda tag: Version(versions[tag]))
    return _Described(highest, nearest.distance)


def _of_tag(tag: str, pattern: str | None) -> str | None:
    """Return the version in a tag such as v1.2, rocm-6.4.1 or b4567."""
    found = re.match(pattern or r"(?!debian/)(?:[\w./-]*?[-_/])??[A-Za-z]?(\d[\w.+-]*)$", tag)
    if found is None:
        return None
    return _public(found.groupdict().get("version") or found[min(1, found.re.groups)])


def _version_at(described: _Described, project: Path) -> str | None:
    """Return a commit's version: by the project's setuptools-scm, else TAG.postN."""
    settings = _scm_settings(project)
    tagged = _of_tag(described.tag, settings.get("tag_regex"))
    if not (tagged and described.distance):
        return tagged
    if not _SCM.search(_python_packaging(project)):
        version = Version(tagged)
        if version.dev is None:
            return f"{tagged.partition('.post')[0]}.post{(version.post or 0) + described.distance}"
        return f"{tagged.partition('.dev')[0]}.dev{version.dev + described.distance}"
    from setuptools_scm import get_version  # Slow to import.

    scheme = settings.get("version_scheme", "guess-next-dev")
    with tempfile.TemporaryDirectory() as directory:
        # As `git archive` hands a version on, so that none of the project's commands runs.
        archival = f"node: {'0' * 40}\ndescribe-name: {tagged}-{described.distance}-g0000000\n"
        Path(directory, ".git_archival.txt").write_text(archival)
        try:
            return _public(get_version(directory, version_scheme=scheme))
        except (AssertionError, ImportError, LookupError, ValueError) as error:
            raise BadInputError(
                f"setuptools-scm has no version for {described.distance} commits after "
                f"{described.tag} in the scheme {scheme}: {error}",
                "Tag this commit, or set package.version in place of package.version-from.",
            ) from error


def _scm_settings(project: Path) -> dict[str, Any]:
    file = project / "pyproject.toml"
    tools = _table(read_toml(file), "tool") if file.is_file() else {}
    hatch = _table(tools, "hatch", "version")
    own = _table(tools, "setuptools_scm")
    return {
        "tag_regex": hatch.get("tag-pattern"),
        **_table(read_setup(project / "setup.py")[0], "use_scm_version"),
        **_table(hatch, "raw-options"),
        **own,
        **{f"git_{key}": value for key, value in _table(own, "scm", "git").items()},
    }


def _from_cmake(project: Path) -> str | None:
    if _NUMBERS.fullmatch(stated := _in_project_call(project)):
        return _public(stated)
    calls = list(_active_calls(project))
    name = next((call.arguments[0] for call in calls if call.name == "project"), "")
    variables = (f"{name}_VERSION".upper(), "VERSION", "VERSION_STRING")
    texts = [call.after("VERSION") for call in calls if call.name == "rocm_setup_version"]
    for call in calls:
        if call.name == "set" and call.arguments[0].upper() in variables:
            texts.append(call.after(call.arguments[0]))
    return _public(next(filter(_NUMBERS.fullmatch, texts), None))


def _cmake_decides(project: Path) -> bool:
    """Return whether CMake's project() gets a version, and gets the right one without git."""
    return bool(_in_project_call(project)) and not _cmake_asks_git(project)


def _cmake_asks_git(project: Path) -> bool:
    """Return whether the project, and no vendored one, runs `git describe` for its version."""
    file = project / "CMakeLists.txt"
    if not file.is_file() or re.search(
        r'(?i)\bproject\s*\([^)]*VERSION\s+"?\d', read_user_text(file)
    ):
        return False
    for call in _active_calls(project):
        if call.directory != project:
            continue
        if call.name in ("project", "rocm_setup_version") and call.after("VERSION"):
            break
        if call.name == "execute_process" and "describe" in call.arguments:
            return True
    return False


def _in_project_call(project: Path) -> str:
    calls = (call for call in _active_calls(project) if call.name == "project")
    return next((call.after("VERSION") for call in calls), "")


def _active_calls(project: Path) -> Iterator[Call]:
    return (call for call in read_calls(project) if call.arguments and call.may_run({}))


def _first_stating(names: Iterable[str], project: Path) -> str | None:
    return next((name for name in names if read_version(name, project, project)), None)


def _named_by_python_packaging(project: Path) -> Iterator[str]:
    """Yield the files from which a Python back end may take a dynamic version."""
    code = _python_packaging(project)
    yield "setup.cfg"
    yield from (
        name for name in _PLAIN_FILES if re.search(rf"""["'/: ]{name}(["']|$)""", code, re.M)
    )
    words = set(re.findall(r"\w+", code.replace("-", "_")))
    for module in _MODULES:
        for parent in (".", "src", "python"):
            for file in sorted(project.glob(f"{parent}/*/{module}")):
                if file.parent.name in words:
                    yield str(file.relative_to(project))
    if "CMakeLists.txt" in code:
        yield "CMakeLists.txt"


def _python_packaging(project: Path) -> str:
    files = (project / name for name in ("pyproject.toml", "setup.py", "setup.cfg"))
    return "\n".join(read_user_text(file) for file in files if file.is_file())


def _table(table: dict[str, Any], *keys: str) -> dict[str, Any]:
    for key in keys:
        inner = table.get(key)
        table = inner if isinstance(inner, dict) else {}
    return table


def _public(text: object) -> str | None:
    try:
        return Version(str(text)).public
    except InvalidVersion:
        return None
