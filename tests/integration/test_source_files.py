"""Which files reach source packages, seen through `patch export`."""

import hashlib
import random
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from support.checkouts import commit, git, put
from support.command import replace_in
from support.packagers import rpm_files
from support.wheels import make_wheel

SECRETS = [".env", ".aws/credentials", "src/.netrc"]


def export(hipship, format_name="deb", **options):
    output = hipship.cwd.parent / "exported"
    return hipship(
        "patch", "export", f"--format={format_name}", f"--output={output}", "--json", **options
    )


def set_key(hipship, line):
    replace_in(hipship.cwd / "pyproject.toml", "[tool.hipship]\n", f"[tool.hipship]\n{line}\n")


def names_in(archive):
    with tarfile.open(archive) as members:
        return {name.partition("/")[2] for name in members.getnames()}


def packed(hipship, **options):
    (cell,) = export(hipship, **options).json["cells"]
    return names_in(next(file for file in cell["artifacts"] if ".orig." in file))


def test_no_source_package_of_a_checkout_has_untracked_hidden_files_or_outward_links(hipship):
    project = put(hipship.cwd, [".clang-format", "src/.kept/tracked.txt"])
    commit(put(project, {"keys/id_rsa": "a sample"}))
    shutil.rmtree(project / "keys")
    put(project, [*SECRETS, "new.txt", "build2/CMakeCache.txt", "build2/log"])
    put(project.parent, ["keys/id_rsa"])
    (project / "keys").symlink_to("../keys")
    (project / "key").symlink_to(project.parent / "keys/id_rsa")
    (project / "settings").symlink_to(project / ".env")
    outcome = export(hipship, "deb,rpm,conan,wheel")
    assert "left .aws/credentials, .env, key and 2 more out of the source" in outcome.stderr
    archives = [Path(file) for cell in outcome.json["cells"] for file in cell["artifacts"]]
    (source_rpm,) = (file for file in archives if file.name.endswith(".src.rpm"))
    for name, contents in rpm_files(source_rpm).items():
        archives.append(project.parent / Path(name).name)
        archives[-1].write_bytes(contents)
    tarballs = [file for file in archives if file.name.endswith(".tar.gz")]
    assert len(tarballs) == 4
    for tarball in tarballs:
        with tarfile.open(tarball) as members:
            texts = {members.extractfile(file).read() for file in members if file.isfile()}
        assert {b".clang-format\n", b"src/.kept/tracked.txt\n", b"new.txt\n"} <= texts
        leaks = [*SECRETS, "keys/id_rsa", "build2/log"]
        assert texts.isdisjoint(f"{name}\n".encode() for name in leaks), tarball


def test_a_tracked_link_includes_an_outside_file_unless_that_is_untracked_and_hidden(hipship):
    project = hipship.cwd
    put(project.parent, ["COPYING"])
    for name in ("COPYING", ".env"):
        (project / f"link-to-{name}").symlink_to(f"../{name}")
    commit(project.parent)
    put(project.parent, [".env"])
    assert {name for name in packed(hipship) if name.startswith("link-")} == {"link-to-COPYING"}


def test_a_checkout_of_another_owner_is_read_and_its_settings_run_nothing(hipship):
    project = put(hipship.cwd, {".gitignore": "*.key\n", "tracked.key": "", "secret.key": ""})
    commit(project)
    git(project, "add", "--force", "tracked.key")
    put(project, SECRETS)
    git(project, "config", "core.fsmonitor", "touch ran")
    names = packed(hipship, env={"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1"})
    assert "tracked.key" in names
    assert names.isdisjoint([*SECRETS, "secret.key"])
    assert not (project / "ran").exists()


def test_a_checkout_gives_the_same_files_where_git_is_not_installed(hipship, tmp_path):
    project = put(hipship.cwd, {".gitignore": "*.key\n", ".clang-format": "", "tracked.key": ""})
    commit(tmp_path)
    git(project, "add", "--force", "tracked.key")
    put(tmp_path, {".git/info/exclude": "excluded\n"})
    put(project, [*SECRETS, "secret.key", "excluded", "new.txt"])
    (tmp_path / "bin").mkdir()
    for program in Path("/usr/bin").iterdir():
        if program.name != "git":
            (tmp_path / "bin" / program.name).symlink_to(program)
    names = packed(hipship, env={"PATH": str(tmp_path / "bin")})
    assert {".clang-format", "tracked.key", "new.txt"} <= names
    assert names.isdisjoint([*SECRETS, "secret.key", "excluded"])
    assert names == packed(hipship)


def test_a_checkout_that_git_cannot_read_is_refused(hipship):
    put(hipship.cwd, {".git": "gitdir: /not/mounted\n", ".env": ""})
    assert "git can't tell which files" in export(hipship, expect=2).stderr


def test_without_git_the_ignore_rules_choose_what_git_would(hipship, tmp_path):
    chance = random.Random(7)
    words = ["a", "b", "a.o", "b.o", ".env", "é x", "#c"]
    files = {
        "/".join(
            ["t", *chance.choices(["a.d", "b.d", "c"], k=chance.randrange(4)), chance.choice(words)]
        )
        for _ in range(200)
    }
    project = put(hipship.cwd, files)
    patterns = [
        "*.o",
        "!b.o",
        "/a",
        "a.d/",
        "!a.d/",
        "c/**/b",
        "**/b.d/a",
        ".env",
        "\\#c",
        "é*",
        "b.d/*",
        "!b.d/c",
        "c/**",
        "!*/",
        "[",
    ]
    directories = sorted({Path(name).parent for name in files})
    rules = {f"{path}/.gitignore": "\r\n".join(chance.sample(patterns, 3)) for path in directories}
    put(project, {**rules, ".gitignore": "\ufeff.env\n"})
    without_git = packed(hipship)
    commit(project)
    tracked = {name for name in git(project, "ls-files", "-z", "t").split("\0") if name}
    assert {name for name in without_git if name.startswith("t/")} == tracked
    assert 20 < len(tracked & files) < len(files) - 20


def test_the_ignore_rules_above_the_source_hold_without_git(hipship):
    put(hipship.cwd.parent, {".gitignore": ".env\n"})
    put(hipship.cwd, [".env", ".clang-format"])
    assert packed(hipship) & {".env", ".clang-format"} == {".clang-format"}


def test_every_member_of_an_archive_is_source_also_in_its_unpacked_source_package(
    hipship, tmp_path
):
    members = {".gitignore": "configure\n*.in\n", "configure": "", "t/CMakeCache.txt": ""}
    put(hipship.cwd, members | {"debian/control.in": ""})
    archive = Path(shutil.make_archive(tmp_path / "release", "gztar", hipship.cwd))
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    set_key(hipship, f'package.source = {{ url = "{archive}", sha256 = "{digest}" }}')
    assert members.keys() <= packed(hipship)

    (dsc,) = tmp_path.glob("exported/*/source/*.dsc")
    subprocess.run(
        ["dpkg-source", "-x", dsc, "unpacked"], cwd=tmp_path, check=True, capture_output=True
    )
    hipship.cwd = put(tmp_path / "unpacked", ["mine.in"])
    names = packed(hipship)
    assert members.keys() <= names
    assert "mine.in" not in names


def test_the_members_of_a_component_tarball_are_source(hipship, tmp_path):
    put(hipship.cwd, {".gitignore": "*.in\n", "extra/kept.in": "", "extra/mine.in": ""})
    with tarfile.open(tmp_path / "scale_1.0.orig-extra.tar.gz", "w:gz") as archive:
        archive.add(hipship.cwd / "extra/kept.in", "extra-2/kept.in")
    assert {name for name in packed(hipship) if name.endswith(".in")} == {"extra/kept.in"}


def test_a_submodule_that_is_not_checked_out_is_refused_unless_it_is_omitted(hipship, tmp_path):
    commit(put(tmp_path / "theme", ["style.css", ".hidden"]))
    commit(hipship.cwd)
    git(hipship.cwd, "submodule", "add", tmp_path / "theme", "docs/theme")
    commit(hipship.cwd)
    put(hipship.cwd, ["docs/theme/.env"])
    theme = {"docs/theme/style.css", "docs/theme/.hidden"}
    assert {name for name in packed(hipship) if name.startswith("docs/")} == theme

    git(hipship.cwd, "submodule", "deinit", "--force", "--all")
    put(hipship.cwd, ["docs/theme/.DS_Store", "docs/theme/__pycache__/conf.pyc"])
    assert "lacks docs/theme" in export(hipship, expect=2).stderr
    set_key(hipship, 'package.omit = "docs"')
    assert not packed(hipship) & theme


def test_a_sparse_checkout_is_refused(hipship):
    commit(put(hipship.cwd, ["extra/kernel.hip"]))
    git(hipship.cwd, "sparse-checkout", "set", "src", "debian")
    assert "lacks extra/kernel.hip" in export(hipship, expect=2).stderr


@pytest.mark.parametrize("is_checkout", [True, False])
def test_an_index_in_docs_is_left_out_of_the_source_and_other_docs_stay(
    hipship, tmp_path, is_checkout
):
    put(hipship.cwd, ["docs/manual.md"])
    if is_checkout:
        commit(hipship.cwd)
    put(hipship.cwd, ["docs/guide/new.md"])
    make_wheel(tmp_path / "wheels", version="1.0+rocm7.2")
    hipship("index", tmp_path / "wheels", "--output=docs")
    names = {name for name in packed(hipship) if name.startswith("docs/")}
    assert names == {"docs/manual.md", "docs/guide/new.md"}


def test_an_sdist_with_untracked_files_is_not_published(hipship, tmp_path):
    commit(hipship.cwd)
    put(hipship.cwd, ["notes.txt"])
    site = f"--output={tmp_path / 'site'}"
    (cell,) = export(hipship, "wheel").json["cells"]
    with tarfile.open(cell["artifacts"][0]) as sdist:
        assert b"\nClassifier: Private :: " in sdist.extractfile("scale-1.0/PKG-INFO").read()
    assert "git does not track" in hipship("index", tmp_path / "exported", site, expect=2).stderr
    hipship("build", "--format=sdist")
    assert "notes.txt" in hipship("index", "dist", site, expect=2).stderr
    assert not list(tmp_path.glob("site/**/*.tar.gz"))

    git(hipship.cwd, "add", "notes.txt")
    hipship("build", "--format=sdist")
    hipship("index", "dist", site)
    (published,) = tmp_path.glob("site/**/*.tar.gz")
    assert "notes.txt" in names_in(published)


def test_a_source_larger_than_the_memory_limit_is_packed(hipship):
    limit = 200 << 20
    with (hipship.cwd / "weights.bin").open("wb") as stream:
        stream.truncate(limit)
    set_key(hipship, 'build.before-build = "echo // >> src/factor.hpp"')
    cells = export(hipship, "deb,rpm,conan", prefix=["prlimit", f"--data={limit}"]).cells
    assert "recipe/weights.bin" in names_in(cells["rocm5.7-conan"]["artifacts"][0])
