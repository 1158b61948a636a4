"""Reading packages, archives and binaries, including damaged and oversized ones."""

import contextlib
import gzip
import re
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hipship.binary import model as limits
from hipship.binary.model import Depth
from hipship.binary.reader import read_artifact, read_data
from hipship.binary.streams import Region
from hipship.util.errors import BadInputError
from support import binaries as make
from support.bundles import compressed_bundle, plain_bundle
from support.cacheless import run

LIBRARY = make.library("gfx90a gfx942", "gfx90a", needs=["libamdhip64.so.7"], soname="libk.so.1")
FILES = {"lib/libk.so.1": LIBRARY, "k/a.hsaco": make.code_object("gfx1100"), "README": b"text"}
PACKERS = {
    "a.whl": make.zip_of,
    "a.deb": make.deb_of,
    "a.rpm": make.rpm_of,
    "a.tar": make.tar_of,
    **{f"a.tar.{c}": partial(make.tar_of, compression=c) for c in ("gz", "xz", "zst")},
}
SAMPLES = {
    **{name: pack(FILES) for name, pack in PACKERS.items()},
    "a.tar.bz2": make.tar_of(FILES, "bz2"),
    "a.so": LIBRARY,
    "a.a": make.ar_of({"k.o": LIBRARY}),
    "a.hsaco": make.code_object("gfx942", [{".name": "k", ".vgpr_count": 3}]),
    "a.co": compressed_bundle(plain_bundle({"gfx942": make.code_object("gfx942")}), 3, 1),
    "a.kpack": make.kpack_archive({"libk.so#0": "gfx942"}),
    "kpack.so": make.kpack_library("libk.so", "a.kpack"),
}
METADATA_PIECES = (
    b"Package: |Source:|Requires-Dist: |a==1|\n|\r| |\x0c|#|-----BEGIN PGP X-----".split(b"|")
)
EVERYTHING = Depth(kernels=True, nested_archives=True)


def read(name, data, depth=EVERYTHING):
    return read_data(Path(name), Region.of_bytes(data), depth)


def archs_by_path(artifact):
    return {binary.path: binary.archs for binary in artifact.binaries}


@settings(max_examples=30)
@given(
    st.sampled_from(sorted(PACKERS)),
    st.dictionaries(st.text("abcé /", min_size=1, max_size=120), st.integers(0, 1100), max_size=3),
    st.booleans(),
)
def test_every_archive_gives_its_files_and_binaries(name, sizes, verify):
    files = {f"d{other}x": b"t" * size for other, size in sizes.items()} | FILES
    artifact = read(name, PACKERS[name](files), Depth(verify=verify))
    assert list(artifact.files) == list(files)
    assert archs_by_path(artifact) == {
        "lib/libk.so.1": ["gfx90a", "gfx942"],
        "k/a.hsaco": ["gfx1100"],
    }


@given(st.sampled_from(sorted(SAMPLES)), st.floats(0.02, 0.99))
def test_a_truncated_file_is_an_error_that_names_it(name, share):
    # The zeros at the end of a tar archive hold nothing.
    whole = SAMPLES[name].rstrip(b"\0") if name == "a.tar" else SAMPLES[name]
    with pytest.raises(BadInputError, match=re.escape(f"{name} can't be read")):
        read(name, whole[: max(9, int(len(whole) * share))])


@settings(max_examples=200)
@given(st.sampled_from(sorted(SAMPLES)), st.floats(0, 0.999), st.binary(min_size=1, max_size=8))
def test_a_damaged_file_is_read_or_is_bad_input(name, share, damage):
    data = bytearray(SAMPLES[name])
    at = int(len(data) * share)
    data[at : at + len(damage)] = damage
    with contextlib.suppress(BadInputError):
        assert read(name, bytes(data)).size == len(data)


def test_a_packages_format_source_and_version_are_read():
    found = [read(name, SAMPLES[name]).package for name in ("a.deb", "a.rpm")]
    assert [(each.format, each.source, each.version) for each in found] == [
        ("deb", "demo", "1.0"),
        ("rpm", "demo", "1.0-1"),
    ]
    assert read("a.tgz", make.tar_of({"pkglist.json": b"{}"}, "gz")).package.format == "conan"


def test_a_debs_source_is_read_without_its_version_or_line_ends():
    package = read("a.deb", make.deb_of({}, "lib \r", "2\r", "demo (1.0)\r")).package
    assert (package.name, package.version, package.source) == ("lib", "2", "demo")


def test_a_compressed_code_object_is_read():
    packed = gzip.compress(make.code_object("gfx942"))
    assert archs_by_path(read("a.whl", make.zip_of({"k/a.hsaco.gz": packed}))) == {
        "k/a.hsaco": ["gfx942"]
    }


def test_a_bundle_in_a_file_of_its_own_is_read():
    wheel = make.zip_of({"demo/k.co": plain_bundle({"gfx906": b"code"})})
    assert archs_by_path(read("a.whl", wheel)) == {"demo/k.co": ["gfx906"]}


@pytest.mark.parametrize(("bom", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_wheels_parts_are_its_exact_pins_and_not_text_in_its_description(tmp_path, bom, newline):
    pins = ["demo-a==1.0", "Demo_B (==1.0) ; extra == 'b'", "demo-c==1.0.1", "demo-d>=1.0", "(((("]
    lines = [*(f"Requires-Dist: {pin}" for pin in pins), "", "Requires-Dist: demo-e==1.0"]
    wheel = make.wheel(tmp_path, {}, metadata=bom + newline.join(lines))
    assert read_artifact(wheel).package.parts == ("demo-a", "demo-b")


@given(st.lists(st.sampled_from(METADATA_PIECES) | st.binary(max_size=3), max_size=12))
def test_damaged_metadata_is_read_or_is_bad_input(pieces):
    text = b"".join(pieces)
    control, data = make.tar_of({"control": text}), make.tar_of({})
    deb = make.ar_of({"debian-binary": b"2.0\n", "control.tar": control, "data.tar": data})
    for name, contents in (
        ("a.whl", make.zip_of({"a-1.dist-info/METADATA": text})),
        ("a.deb", deb),
    ):
        with contextlib.suppress(BadInputError):
            assert read(name, contents).size == len(contents)


def test_only_a_damaged_file_is_worth_fetching_again():
    for data, remedy in (
        (LIBRARY[:99], "If it was downloaded or copied, fetch it again."),
        (b"x", ""),
    ):
        with pytest.raises(BadInputError) as raised:
            read("corrupt.so", data)
        assert raised.value.remedy == remedy


def test_a_kpack_reference_leads_to_its_archives():
    files = {
        "lib/libk.so": make.kpack_library("stage/libk.so", "../.kpack/k_@GFXARCH@.kpack"),
        ".kpack/k_gfx942.kpack": make.kpack_archive(
            {"stage/libk.so#0": "gfx942", "stage/libk.so#1": "gfx942", "other.so#0": "gfx906"}
        ),
        ".kpack/k_gfx1100.kpack": make.kpack_archive({"stage/libk.so#0": "gfx1100"}),
        "elsewhere/k_gfx90a.kpack": make.kpack_archive({"stage/libk.so#0": "gfx90a"}),
    }
    binary = read("a.whl", make.zip_of(files)).binaries[0]
    assert binary.bundles == ({"gfx942", "gfx1100"}, {"gfx942"})


@pytest.mark.parametrize(
    ("name", "data", "form"),
    [
        ("a.so", make.library(sections={".hip_fatbin": b"NEWFORM!" * 9}), "NEWFORM"),
        ("a.so", make.library(sections={".hip_fatbin": bytes(99)}), "zeros"),
        ("a.so", make.library(sections={".hip_fatbin": b"CCOB\x09\0\1\0"}), "version 9"),
        ("a.so", make.library(sections={".rocm_kpack_ref": b"\xc1"}), "kpack reference"),
        ("a.so", make.library(imports=["__hipRegisterFatBinary"]), "registers"),
        ("a.hsaco", make.elf({}, machine=224, flags=0xEE), "unknown GPU 0xee"),
        ("a.hsaco", b"something new", "unknown form"),
        ("a.dll", b"MZ" + bytes(400) + b".hip_fat", "Windows"),
        ("a.kpack", b"KPAK\2" + bytes(60), "version 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_gpu_code_in_an_unknown_form_is_recorded(name, data, form):
    ((unread,),) = (binary.unread for binary in read(name, data).binaries)
    assert form in unread


def test_archives_nest_up_to_the_limit():
    data = make.zip_of({"libk.so": LIBRARY})
    for _ in range(limits.NESTING - 1):
        data = make.tar_of({"in.zip": data}, "gz")
    assert list(archs_by_path(read("a.tgz", data))) == ["in.zip/in.zip/in.zip/libk.so"]
    assert read("a.tgz", data, Depth()).binaries == ()
    with pytest.raises(BadInputError, match="nested deeper than the limit of 4"):
        read("a.zip", make.zip_of({"in.tgz": data}))


@pytest.mark.parametrize("name", sorted(PACKERS))
@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("FILE_SIZE", 500, "lib/libk.so.1 is larger than the limit"),
        ("TOTAL_SIZE", len(LIBRARY) + 1, "what it unpacks to is larger than the limit"),
        ("FILE_COUNT", 2, "more than the limit of 2 files"),
    ],
)
def test_an_archive_past_a_limit_is_refused(monkeypatch, name, limit, value, message):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(BadInputError, match=message):
        read(name, SAMPLES[name])


def test_a_directory_is_its_packages_and_its_other_files(tmp_path):
    make.write(tmp_path, {"lib/libk.so.1": LIBRARY, "dist/a.deb": SAMPLES["a.deb"]})
    (tmp_path / "lib/libk.so").symlink_to("libk.so.1")
    (tmp_path / "lib/loop").symlink_to("loop")
    directory, deb = run("audit", tmp_path, "--json").json["files"]
    assert [binary["path"] for binary in directory["binaries"]] == ["lib/libk.so.1"]
    assert (deb["path"], len(deb["binaries"])) == (str(tmp_path / "dist/a.deb"), 2)


def test_a_missing_file_or_a_text_file_is_bad_input(tmp_path):
    with pytest.raises(BadInputError, match="No such file"):
        read_artifact(tmp_path / "a.so")
    with pytest.raises(BadInputError, match="not a known package, archive, binary"):
        read("a.so", b"INPUT(libk.so.1)")
