"""Patches and sed commands of RPM specs, read by the real rpmspec and compared with rpmbuild."""

import shutil

import pytest

from support.patching import contents, diff, numbered, patch_command, run, write

SPEC = """\
%bcond hipblaslt 1
%bcond_with tests
Name: demo
Version: 1.0
Release: 1
Summary: A demo
License: MIT
Source0: demo-1.0.tar.gz
Patch0: 0001-Zulu.patch
Patch1: https://example.org/pull/1.patch#/0001-Alpha.patch
%if %{without hipblaslt}
Patch2: 0001-No-hipblaslt.patch
%endif

%description
A demo

%prep
PREP
%files
"""
STEPS = [numbered(), numbered(line5="z"), numbered(line5="a"), numbered(line5="n")]
PATCHES = ["0001-Zulu.patch", "0001-Alpha.patch", "0001-No-hipblaslt.patch"]
SOURCE = {"src/a.c": STEPS[0], "src/b.c": "old words\n", "setup.py": "import sympy\n"}


@pytest.fixture
def package(tmp_path):
    directory = tmp_path / "my package"
    write(directory / "demo-1.0", SOURCE)
    return write(
        directory, {name: diff("src/a.c", *STEPS[n : n + 2]) for n, name in enumerate(PATCHES)}
    )


def with_spec(package, command, *flags, prep="%autosetup -p1", edit=str, **options):
    write(package, {"demo.spec": edit(SPEC.replace("PREP", prep))})
    return patch_command(package, command, "--spec=demo.spec", "--tree=demo-1.0", *flags, **options)


@pytest.mark.parametrize(
    ("prep", "flags", "count"),
    [
        ("%autosetup -p1", [], 2),
        ("%autosetup -p1", ["--without", "hipblaslt"], 3),
        ("%autosetup -p1 -S git", [], 2),
        ("%autosetup -N\n%autopatch -p1 -M 0\npushd src\n%patch -P 1 -p2\npopd", [], 2),
        ("%setup -q\n%patch -P 0 -p2 -d src\n(cd src && patch -p2 <%{PATCH1})", [], 2),
        ("%setup -q\n%patch -P 0 -p1", [], 1),
    ],
)
def test_the_tree_is_the_one_that_rpmbuild_prepares(package, tmp_path, prep, flags, count):
    shutil.make_archive(package / "demo-1.0", "gztar", package, "demo-1.0")
    outcome = with_spec(package, "apply", *flags, prep=prep)
    assert list(outcome.statuses) == PATCHES[:count]
    (tmp_path / "sources").symlink_to(package)
    places = [f"--define=_sourcedir {tmp_path}/sources", f"--define=_topdir {tmp_path}/rpm"]
    run(
        package,
        "rpmbuild",
        "-bp",
        "--nodeps",
        "--define=_buildshell /bin/bash",
        *places,
        *flags,
        "demo.spec",
    )
    (prepared,) = (tmp_path / "rpm").rglob("setup.py")
    assert contents(package / "demo-1.0") == contents(prepared.parent)


def test_a_spec_that_needs_fedoras_macros_is_read_anywhere(package):
    def fedora(text):
        text = text.replace(
            "Release: 1", "%forgemeta\nRelease: %autorelease\nBuildRequires: %{py3_dist x}"
        )
        text = text.replace("0001-Zulu", "0001-%(c=Zululand; echo ${c:0:4})")
        text = text.replace("%{without hipblaslt}", "0%{?fedora} > 40")
        return f"\ufeff{text}%changelog\n%autochangelog".replace("\n", "\r\n")

    options = {"prep": "%forgeautosetup -p1", "edit": fedora}
    assert list(with_spec(package, "check", **options).statuses) == PATCHES[:2]
    assert list(with_spec(package, "check", "--define=fedora 42", **options).statuses) == PATCHES


def test_a_wrong_condition_spec_or_patch_name_is_explained(package):
    assert (
        "did you mean 'hipblaslt'"
        in with_spec(package, "check", "--without=hipblast", expect=2).stderr
    )
    assert "rpmspec can't read it" in with_spec(package, "check", prep="%if 1", expect=2).stderr
    by_name = patch_command(package, "check", "--series=.", "--tree=demo-1.0", expect=1)
    assert "--spec" in by_name.findings[-1]["remedy"]
    (package / PATCHES[0]).unlink()
    assert f"no patch '{PATCHES[0]}'" in with_spec(package, "apply", expect=2).stderr


def test_lint_reports_unused_patches_and_undeclared_conditions(package):
    def more(text):
        return text + "%if 0\nPatch9: %{name}.patch\n%endif\n%changelog\n- Drop 0001-Lost.patch\n"

    write(package, {"demo.patch": diff("x", "", "x\n")})
    write(package, {"0001-Lost.patch": diff("x", "", "x\n")})
    prep = "%setup\n%patch -P 0 -p1\n%if %{with hipblast}\n%endif\n"
    prep += "# %{with old}\n%if %{without docs}\n%endif"
    outcome = with_spec(package, "lint", prep=prep, edit=more, expect=1)
    assert [
        (f["severity"], f["code"], f["patch"] or f["line"], f["suggestion"])
        for f in outcome.findings
    ] == [
        ("warning", "not-in-series", "0001-Lost.patch", None),
        ("error", "bcond-undeclared", 21, "hipblaslt"),
        ("warning", "bcond-undeclared", 24, None),
        ("warning", "not-applied", "0001-Alpha.patch", None),
    ]


def test_a_typo_in_a_short_condition_gets_a_hint(package):
    prep = "%autosetup -p1\n%if %{with rocn}\n%endif"
    (finding,) = with_spec(package, "lint", prep=prep, edit="%bcond rocm 1\n".__add__).findings
    assert (finding["severity"], finding["suggestion"]) == ("warning", "rocm")


def test_unapply_accepts_the_spec_that_apply_used(package):
    before = contents(package / "demo-1.0")
    with_spec(package, "apply")
    assert set(with_spec(package, "unapply").statuses.values()) == {"unapplied"}
    assert contents(package / "demo-1.0") == before


SEDS = {
    "sed -i -e 's/^a$/patched/' src/a.c": None,
    "sed -i 's/^a$/again/' src/a.c": "sed-no-effect",
    "sed -e '/sympy/d' -e '/fsspec/d' -i setup.py": "sed-no-effect",
    'sed -Ei.bak "s@(old) words@\\1 %{name}@" src/*.c': None,
    "find . -name '*.c' -exec sed -i 's/old demo/x/' {} +": None,
    "find src -type f | xargs sed -i 's/absent/x/'": "sed-no-effect",
    "sed -i 's/line 7/seven/' src/a.c src/b.c": "sed-no-effect",
    "cd src; sed -i 's/line 8/eight/' a.c; cd ..": None,
    "sed -n '/absent/p' setup.py": None,
    "sed -i 's/x/y/' moved.c": "sed-no-file",
    "for f in a b; do sed -i 's/x/y/' $f; done": "sed-unchecked",
    "sed -i 'w written' src/a.c": "sed-unchecked",
    "cp %{SOURCE0} setup.py; sed -i 's/x/y/' setup.py": "sed-unchecked",
    "sed -i \\\n  -e 's/absent/y/' src/a.c": "sed-no-effect",
}


def test_check_tries_each_sed_on_the_patched_tree(package):
    before = contents(package / "demo-1.0")
    outcome = with_spec(package, "check", prep="\n".join(["%autosetup -p1", *SEDS]), expect=1)
    expected = [(line, code) for line, code in enumerate(SEDS.values(), start=20) if code]
    assert [(finding["line"], finding["code"]) for finding in outcome.findings] == expected
    assert "'/fsspec/d'" in outcome.findings[1]["message"].partition("changes nothing")[2]
    assert contents(package / "demo-1.0") == before
