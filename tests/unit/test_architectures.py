"""Parsing, sorting and comparing GPU architectures."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hipship.rocm.architectures import is_expected_in, parse_archs, runs_on, sort_archs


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
        (["gfx120x"], ["gfx1200", "gfx1201"]),
        (["gfx11-generic;gfx10-3-generic"], ["gfx11-generic", "gfx10-3-generic"]),
    ],
)
def test_reads_architectures_as_users_write_them(written, meant):
    assert parse_archs(written) == meant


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
def test_a_mistake_is_explained(written, message):
    with pytest.raises(ValueError, match=message):
        parse_archs([written])


@given(
    st.lists(st.sampled_from(["gfx90a", "gfx942:xnack+", "gfx1030", "gfx12-generic"]), unique=True),
    st.sampled_from([";", ",", " ", "; ", " ,\t", "\n"]),
    st.sampled_from([str.upper, str.lower, str.title]),
)
def test_separators_and_case_never_matter(archs, separator, case):
    assert parse_archs([case(separator.join(archs))]) == archs


def test_sorts_by_generation():
    assert sort_archs(["gfx1030", "gfx942", "gfx90a", "gfx942"]) == ["gfx90a", "gfx942", "gfx1030"]


def test_rocm_versions_are_compared_as_numbers():
    assert is_expected_in("gfx1201", "10.0")
    assert not is_expected_in("gfx1201", "5.7")
    assert not is_expected_in("gfx940", "7.2")


@pytest.mark.parametrize(
    ("code", "gpu", "runs"),
    [
        ("gfx1100", "gfx1101", False),
        ("gfx11-generic", "gfx1151", True),
        ("gfx11-generic", "gfx1200", False),
        ("gfx9-generic", "gfx90a", False),
        ("gfx90a", "gfx90a:xnack+", True),
        ("gfx90a:xnack-", "gfx90a:sramecc+:xnack-", True),
        ("gfx90a:xnack-", "gfx90a:xnack+", False),
    ],
)
def test_code_runs_on_its_gpu_or_its_generics_members_if_features_agree(code, gpu, runs):
    assert runs_on(code, gpu) is runs
