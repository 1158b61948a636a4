"""What hipship reads from a packager's files, and writes into them."""

import itertools
import re
import tomllib
from pathlib import Path

import pytest
import yaml
from debian.debian_support import Version

from hipship.build.reproducibility import differences
from hipship.config.loader import load_recipe
from hipship.formats.base import format_of, get_format
from hipship.formats.deb.build import version_for, with_profiles_set, without_tests_of
from hipship.formats.rpm import spec as rpm_spec
from hipship.formats.source_package import EmbeddedSettings, stage
from hipship.patches.patch import make_patch
from hipship.patches.series import recipe_patches
from hipship.util.errors import BadInputError
from support import binaries
from support.command import REPOSITORY
from support.patching import diff, write
from support.recipes import refusal

SPEC = (Path(__file__).parents[1] / "integration/projects/scale/scale.spec").read_text()
SETTINGS = EmbeddedSettings("x", {}, {}, "", "/build/source")
CONTROL = """\
Source: demo
Build-Depends: cmake (>= 3), liba-dev (<< 2) [amd64] <!pkg.demo.noa>,
# Either will do.
 libb-dev <!pkg.demo.noa> | libc-dev, stub <pkg.demo.noa>,
 tests <!nocheck !pkg.demo.noa> <cross>, docs <!nodoc>,

Package: demo-a
Build-Profiles: <!pkg.demo.noa>

Package: demo-stub
Build-Profiles: <pkg.demo.noa !nodoc>
"""


def test_debian_control_loses_the_packages_and_dependencies_of_a_feature_that_is_off():
    assert with_profiles_set(CONTROL, []) == CONTROL
    assert with_profiles_set(CONTROL, ["pkg.demo.noa"]) == (
        "Source: demo\nBuild-Depends:\n cmake (>= 3),\n libc-dev,\n stub,\n tests <cross>,\n"
        " docs <!nodoc>,\n\nPackage: demo-stub\nBuild-Profiles: <!nodoc>\n"
    )


@pytest.mark.parametrize(
    ("depends", "kept"),
    [
        ("Depends: gcc, demo-a (>= 1),\n", False),
        ("depends:\n gcc,\n# Ours.\n demo-a:any\n", False),
        ("Depends: demo-a | demo-stub\n", True),
        ("Depends: @, demo-a-doc,\n", True),
        ("", True),
    ],
)
def test_an_autopkgtest_is_dropped_with_the_package_that_it_needs(depends, kept):
    first, second = "Tests: first\n", f"Tests: second\n{depends}"
    both = f"{first}\n{second}"
    assert without_tests_of(both, {"demo-a"}) == (both if kept else first)


def test_debian_versions_sort_by_release_and_then_by_rocm():
    releases = ["1.0~rc1-1", "1.0-1~exp1", "1.0-1", "1.0-1.1", "1.0-2", "1.0.1-1", "1:0.1-1"]
    rocms = ["5.7", "7.2", "7.15", "10.0"]
    versions = [Version(version_for(*pair)) for pair in itertools.product(releases, rocms)]
    assert all(earlier < later for earlier, later in itertools.pairwise(versions))
    assert version_for("1.0-1+rocm6.4", "7.2") == "1.0-1+rocm7.2"


@pytest.mark.parametrize("tail", ["", "ubuntu1", "+deb13u1", "~bpo13+1"])
def test_a_named_distros_suite_is_in_the_version_and_gives_way_to_anothers(tail):
    named = version_for(f"1.0-1{tail}", "5.7", "trixie")
    assert named.startswith(version_for(f"1.0-1{tail}", "5.7").partition("5.7")[0] + "5.7.trixie")
    assert version_for(named, "7.2", "sid") == version_for(f"1.0-1{tail}", "7.2", "sid")
    assert version_for(named, "7.2") == version_for(f"1.0-1{tail}", "7.2")
    assert Version(named) < Version(version_for(f"1.0-1{tail}", "6.4", "forky"))


@pytest.mark.parametrize("suite", ["", "trixie"])
def test_the_rocm_suffix_keeps_the_order_of_any_two_debian_versions(suite):
    tails = [
        "",
        "ubuntu1",
        "ubuntu1.1",
        "build1",
        "+deb13u1",
        "+b1",
        ".1",
        "~bpo13+1",
        "~ubuntu24.04",
    ]
    versions = {
        start + first + second
        for start in ("1.0-1", "1.0-2", "1:1.0")
        for first, second in itertools.product(tails, tails)
    }
    suffixed = [Version(version_for(text, "7.2", suite)) for text in sorted(versions, key=Version)]
    assert all(earlier < later for earlier, later in itertools.pairwise(suffixed))
    assert version_for("1.0-1+rocm6.4ubuntu1", "7.2") == "1.0-1+rocm7.2ubuntu1"


@pytest.mark.parametrize("declared", ["%bcond a_b 1", "%bcond_without  a_b", "%bcond_with a_b", ""])
def test_a_spec_gets_the_cells_patches_and_one_default_for_each_feature(declared):
    own = "Patch7: old.patch\n%patchlist\n# Why\nlisted.patch\n\n%description"
    spec = f"%bcond a_bc 1\n{declared}\n{SPEC}".replace("%description", own)
    assert rpm_spec.patch_names(spec) == ["old.patch", "listed.patch"]
    made = rpm_spec.for_cell(spec, "7.2", ["new.patch"], {"a-b": False}, SETTINGS)
    assert rpm_spec.patch_names(made) == ["new.patch"]
    switches = [line for line in made.splitlines() if line.startswith("%bcond") and "a_b" in line]
    assert sorted(switches) == ["%bcond a_bc 1", "%bcond_with a_b"]
    assert "1%{?dist}.rocm7.2\n" in made


def test_conditions_in_and_around_a_patch_list_stay_balanced():
    own = "%if 1\n%patchlist\n%ifarch x\na.patch\n%endif\n%name-b.patch\n%endif\n%description"
    spec = SPEC.replace("%description", own)
    assert rpm_spec.patch_names(spec) == ["a.patch", "*-b.patch"]
    made = rpm_spec.for_cell(spec, "7.2", [], {}, SETTINGS)
    assert "%if 1\n%ifarch x\n%endif\n%endif\nSource9000:" in made


@pytest.mark.parametrize(
    "tags",
    [
        "Source1: own.conf\nSource0: a.tgz",
        "Source: a.tgz\nSource: own.conf",
        "%if 1\nSource0: a.tgz\n%else\nSource00: b.tgz\n%endif\nSource1: own.conf",
    ],
)
def test_every_source_but_number_0_is_packaging(tags):
    assert rpm_spec.other_sources(tags) == ["own.conf"]


@pytest.mark.parametrize(
    ("format_name", "files", "message"),
    [
        ("deb", {}, "needs Debian packaging"),
        ("deb", {"debian/control": ""}, "changelog is missing"),
        ("deb", {"debian/changelog": "demo 1.0"}, "doesn't start with"),
        ("rpm", {}, r"needs .*demo\.spec"),
        ("rpm", {"x.spec": SPEC.replace("Source0", "Source1")}, "lacks a Source0"),
        ("rpm", {"x.spec": f"Patch: own.patch\n{SPEC}"}, "own.patch, which the recipe's series"),
        ("conan", {}, r"needs .*conanfile\.py"),
        ("conan", {"conanfile.py": "", "conandata.yml": "patches: ["}, r"conandata\.yml: while"),
        ("conan", {"conanfile.py": "", "conandata.yml": "patches: [x]"}, "must have a patch_file"),
        ("conan", {"conanfile.py": "", "conandata.yml": "patches: [patch_file: x]"}, "series"),
    ],
)
def test_packaging_that_hipship_cant_use_is_bad_input(recipe_file, format_name, files, message):
    write(recipe_file.parent, files)
    flags = [f"--format={format_name}", "--offline"]
    assert re.search(message, refusal(recipe_file.parent, "build", *flags))


def test_gemm_cores_packaging_has_its_version_and_its_series():
    recipe = load_recipe(REPOSITORY / "recipes/gemm-core/hipship.toml")
    version = tomllib.loads((recipe.source / "pyproject.toml").read_text())["project"]["version"]
    spec = (recipe.directory / "gemm-core.spec").read_text()
    assert (recipe.directory / "debian/changelog").read_text().startswith(f"gemm-core ({version}-")
    assert ["Version:", version] in map(str.split, spec.splitlines())

    def series(name):
        return [
            patch.name
            for patch in recipe_patches(recipe)
            if patch.conditions.hold_for(name, None, {})
        ]

    assert rpm_spec.patch_names(spec) == series("rpm")
    listed = yaml.safe_load((recipe.directory / "conandata.yml").read_text())["patches"]
    assert listed[version] == [{"patch_file": f"patches/{name}"} for name in series("conan")]


def test_a_specs_other_sources_are_in_the_key_and_other_files_are_not(recipe_file):
    files = {"demo.spec": SPEC.replace("BuildReq", "Source1: %{name}.conf\nBuildReq")}
    for name in ("demo.spec", "other.spec", "demo.conf", "demo.rpmlintrc", "notes.txt"):
        (recipe_file.parent / name).write_text(files.get(name, ""))
    packaging = get_format("rpm").needs(load_recipe(recipe_file)).packaging
    assert list(packaging.entries) == ["demo.conf", "demo.rpmlintrc", "demo.spec"]


def test_dpkg_source_gets_no_patch_hunks_for_debian(tmp_path):
    binaries.write(tmp_path, {"code": b"old\n", "debian/rules": b"old\n", "data/pyvenv.cfg": b""})
    both = diff("code", "old\n", "new\n") + diff("debian/rules", "old\n", "new\n")
    texts = {"both": both, "packaging": diff("debian/rules", "new\n", "newer\n")}
    patches = [make_patch(name, text.encode()) for name, text in texts.items()]
    staged = stage(tmp_path, patches, "dpkg-source", leave_out="debian/")
    assert [(patch.name, len(patch.files)) for patch in staged.patches] == [("both", 1)]
    assert sorted(staged.original) == ["code", "data/pyvenv.cfg"]
    assert staged.expected["debian/rules"].data == b"newer\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (diff("é", "", "new\n").encode(), "name is not ASCII"),
        (diff("new", "", "é\n").encode("latin-1"), "not UTF-8"),
        (b"--- a/empty\n+++ b/empty\n@@ -0,0 +1 @@\n+new\n", "an empty file"),
        (
            b"diff --git a/new b/new\nnew file mode 100644\nindex 0000000..e69de29\n",
            "an empty file",
        ),
        (b"diff --git a/code b/code\nold mode 100644\nnew mode 100755\n", "only the mode"),
        (diff("code", "old\n", "old\r\n").encode(), "line endings"),
        (
            b"diff --git a/new b/new\nnew file mode 120000\n--- /dev/null\n+++ b/new\n"
            b"@@ -0,0 +1 @@\n+code\n\\ No newline at end of file\n",
            "a link",
        ),
    ],
)
def test_a_patch_that_conan_would_apply_wrongly_is_refused_only_for_conan(tmp_path, text, cause):
    binaries.write(tmp_path, {"code": b"old\n", "empty": b""})
    patches = [make_patch("odd.patch", text)]
    assert stage(tmp_path, patches, "rpmbuild").patches
    with pytest.raises(BadInputError, match=f"odd.patch .*{cause}"):
        stage(tmp_path, patches, "Conan")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a-b-1.0-1.rocm7.2.x86_64.rpm", ("rpm", "a-b")),
        ("a-b-1.0-rocm7.2.conan.tgz", ("conan", "a-b")),
        ("a-b_1.0-1_amd64.deb", ("deb", "a-b")),
        ("a-b-1.0-1.src.rpm", None),
        ("a-b_1.0.orig.tar.gz", None),
    ],
)
def test_a_file_name_gives_the_format_and_package_unless_it_is_a_source_package(name, expected):
    found = format_of(Path(name))
    assert (found and (found, get_format(found).package_name(Path(name)))) == expected


def test_the_source_in_a_conan_archive_proves_nothing(tmp_path):
    files = {"pkglist.json": b"{}", "demo1/es/p/feature.h": b"", "b/demo2/p/include/demo.h": b""}
    binaries.write(tmp_path, {"demo.conan.tgz": binaries.tar_of(files, "gz")})
    assert get_format("conan").read(tmp_path / "demo.conan.tgz").files == (
        "b/demo2/p/include/demo.h",
    )


def test_differences_are_named_down_to_the_section(tmp_path):
    def build(directory, word, **others):
        library = binaries.elf({".text": (1, b"same", ""), ".rodata": (1, word, "")})
        files = {"same": b"", "lib.so": library, "text": word, word.decode(): b""}
        made = {"a.deb": binaries.deb_of(files), "a.dsc": word, "same.dsc": b"", **others}
        made["b.deb"] = binaries.deb_of({"same": b""}, version=word.decode())
        return list(binaries.write(tmp_path / directory, made).iterdir())

    assert list(map(str, differences(build("1", b"one", extra=b""), build("2", b"two")))) == [
        "a.deb: lib.so: sections .rodata",
        "a.deb: one: only in the first build",
        "a.deb: text: contents",
        "a.deb: two: only in the second build",
        "a.dsc: contents",
        "b.deb: the same files, but other dates, modes, links, order or headers",
        "extra: only in the first build",
    ]
