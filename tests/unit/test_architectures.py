"""Parsing, sorting and comparing GPU architectures."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hipship.rocm.architectures import parse_archs
from support import binaries as make
from support.binaries import library
from support.cacheless import refusal, run
from support.command import replace_in
from support.in_process import InProcess, by_code


@pytest.fixture(scope="module")
def portable(tmp_path_factory):
    """Return a library whose code every GPU runs."""
    return make.write(tmp_path_factory.mktemp("lib"), {"k.so": library("amdgcnspirv")}) / "k.so"


def read_as(values, file):
    """Return the GPUs that `hipship doctor` takes these values of --arch to mean."""
    flags = [f"--arch={value}" for value in values]
    verdicts = run("doctor", file, *flags, "--rocm=7.2", "--json", expect=None).json["verdicts"]
    return [verdict["arch"] for verdict in verdicts]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["gfx90a;gfx942"], ["gfx90a", "gfx942"]),
        ([" gfx90a, gfx942 ,", "gfx1100 gfx90a"], ["gfx90a", "gfx942", "gfx1100"]),
        (["GFX90A"], ["gfx90a"]),
        (["gfx90a:XNACK+", "gfx90a:xnack-"], ["gfx90a:xnack+", "gfx90a:xnack-"]),
        (["gfx942:xnack-:sramecc+"], ["gfx942:sramecc+:xnack-"]),
        (["gfx94X-dcgpu"], ["gfx942"]),
        (["gfx94X-dcgpu:xnack+"], ["gfx942:xnack+"]),
        (["gfx110X-all"], ["gfx1100", "gfx1101", "gfx1102", "gfx1103"]),
        (["gfx125X-dcgpu gfx90a-dcgpu gfx906-dgpu"], ["gfx1250", "gfx90a", "gfx906"]),
        (["gfx1250-strict;gfx12-5-generic"], ["gfx1250-strict", "gfx12-5-generic"]),
        (["dcgpu-all"], ["gfx908", "gfx90a", "gfx942", "gfx950", "gfx1250"]),
        (["gfx120x"], ["gfx1200", "gfx1201"]),
        (["gfx11-generic;gfx10-3-generic"], ["gfx11-generic", "gfx10-3-generic"]),
    ],
)
def test_reads_architectures_as_users_write_them(portable, written, meant):
    assert read_as(written, portable) == meant


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("gfx9O0", "did you mean 'gfx900'"),
        ("gfx9oa", "did you mean 'gfx90a'"),
        ("942", "did you mean 'gfx942'"),
        ("gfx11_generic", "did you mean 'gfx11-generic'"),
        ("gfx110X-al", "did you mean 'gfx110X-all'"),
        ("gfx90a:xnak+", r"did you mean 'xnack\+'"),
        ("gfx1100:xnack+", "gfx1100 takes no feature"),
        ("gfx90a:xnack+:xnack-", "both on and off"),
        ("gfx90a gfx90a:xnack+", "can't be built together"),
    ],
)
def test_a_mistake_is_explained(portable, written, message):
    assert re.search(message, refusal("audit", portable, "--expect-arch", written))


@given(
    st.lists(st.sampled_from(["gfx90a", "gfx942:xnack+", "gfx1030", "gfx12-generic"]), unique=True),
    st.sampled_from([";", ",", " ", "; ", " ,\t", "\n"]),
    st.sampled_from([str.upper, str.lower, str.title]),
)
def test_separators_and_case_never_matter(archs, separator, case):
    assert parse_archs([case(separator.join(archs))]) == archs


def test_sorts_by_generation(tmp_path):
    wheel = make.wheel(
        tmp_path, {"a.so": library("gfx1030 gfx942"), "b.so": library("gfx90a gfx942")}
    )
    (file,) = run("audit", wheel, "--json").json["files"]
    assert file["archs"] == ["gfx90a", "gfx942", "gfx1030"]


@pytest.mark.parametrize(("number", "arch"), [(0xEB, "gfx1250-strict"), (0x5B, "gfx12-5-generic")])
def test_a_code_object_without_metadata_is_known_by_its_number(tmp_path, number, arch):
    make.write(tmp_path, {"k.co": make.elf({}, machine=224, flags=number, abi_version=4)})
    assert run("audit", tmp_path / "k.co", "--json").json["files"][0]["archs"] == [arch]


def test_rocm_versions_are_compared_as_numbers(recipe_file, tmp_path):
    replace_in(recipe_file, '"7.2"]', '"7.2", "10.0"]')
    replace_in(recipe_file, '"gfx90a"', '"gfx940"')
    replace_in(recipe_file, "[matrix]", '[sdk."10.0"]\nrocm = "10.0"\n[matrix]')
    cells = InProcess(tmp_path / "cache", tmp_path)("matrix", "--json").cells
    tests = [name for name, cell in cells.items() if "arch" in cell]
    assert tests == ["rocm5.7-gfx940", "rocm7.2-gfx1201", "rocm10.0-gfx1201"]


@pytest.mark.parametrize(
    ("code", "gpu", "runs"),
    [
        ("gfx1100", "gfx1101", False),
        ("gfx11-generic", "gfx1151", True),
        ("gfx11-generic", "gfx1200", False),
        ("gfx11-generic", "gfx1170", False),
        ("gfx11-7-generic", "gfx1170", True),
        ("gfx12-5-generic", "gfx1251", True),
        ("gfx9-generic", "gfx90a", False),
        ("gfx90a", "gfx90a:xnack+", True),
        ("gfx90a:xnack-", "gfx90a:sramecc+:xnack-", True),
        ("gfx90a:xnack-", "gfx90a:xnack+", False),
    ],
)
def test_code_runs_on_its_gpu_or_its_generics_members_if_features_agree(tmp_path, code, gpu, runs):
    file = make.write(tmp_path, {"k.so": library(code)}) / "k.so"
    outcome = run("audit", file, "--expect-arch", gpu, "--json", expect=0 if runs else 1)
    assert list(by_code(outcome.json["findings"])) == ([] if runs else ["error arch-missing"])
