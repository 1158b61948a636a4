"""Reading clang's offload bundles."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hipship.binary.model import FormatError
from support.bundles import code_in, compressed_bundle, plain_bundle

CODE = st.dictionaries(
    st.sampled_from(["gfx90a", "gfx90a:xnack-", "gfx942", "gfx1201", "gfx10-3-generic"]),
    st.binary(min_size=1, max_size=40) | st.just(b"CCOB__CLANG_OFFLOAD_BUNDLE__\0\0"),
    min_size=1,
)
PACKING = st.none() | st.tuples(st.sampled_from([1, 2, 3]), st.sampled_from([0, 1]))


def packed(code, packing):
    return compressed_bundle(plain_bundle(code), *packing) if packing else plain_bundle(code)


@given(st.lists(st.tuples(CODE, PACKING, st.integers(0, 5000)), max_size=4))
def test_reads_every_bundle_of_a_section(units):
    section = b"".join(packed(code, packing) + bytes(padding) for code, packing, padding in units)
    assert code_in(section) == [code for code, _, _ in units]


@given(CODE, PACKING, st.data())
def test_a_truncated_bundle_is_an_error(code, packing, data):
    whole = packed(code, packing)
    with pytest.raises(FormatError):
        code_in(whole[: data.draw(st.integers(1, len(whole) - 1))])


@given(CODE, PACKING, st.data())
def test_a_damaged_bundle_raises_only_our_error(code, packing, data):
    damaged = bytearray(packed(code, packing))
    damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(1, 255))
    with contextlib.suppress(FormatError):
        assert len(code_in(bytes(damaged))) == 1


def test_an_empty_code_object_does_not_count():
    (bundle,) = code_in(plain_bundle({"gfx90a": b"code", "gfx942": b""}))
    assert list(bundle) == ["gfx90a"]


@pytest.mark.parametrize(
    ("section", "message"),
    [
        (b"KPAK" + bytes(60), "unknown form"),
        (b"CCOB\x09\x00\x01\x00" + bytes(60), "unknown version 9"),
        (compressed_bundle(b"x", 3, 1, claimed_size=1 << 40), "limit of 16 GiB"),
        (
            compressed_bundle(bytes(1 << 20), 3, 1, claimed_size=10),
            "differs from the size in its header",
        ),
    ],
)
def test_an_unreadable_bundle_is_an_error_and_not_empty(section, message):
    with pytest.raises(FormatError, match=message):
        code_in(section)
