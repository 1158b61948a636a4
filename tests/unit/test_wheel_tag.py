"""The local version that says which ROCm a wheel needs."""

import pytest
from wheel.wheelfile import WheelFile

from hipship.formats.wheel.build import rocm_tag
from hipship.formats.wheel.wheel_file import retag


@pytest.mark.parametrize(
    ("rocm", "needs", "local"),
    [
        (
            "7.2",
            ["libamdhip64.so.7", "librocblas.so.5", "libhipblaslt.so.1", "libc.so.6"],
            "rocm7.2",
        ),
        ("6.4", ["libamdhip64.so.6", "librocblas.so.4"], "rocm6.4"),
        ("6.4", ["libamdhip64.so.6", "libhipblaslt.so.1"], "rocm6.4.debian"),
        ("5.7", ["libamdhip64.so.5", "librocblas.so.0"], "rocm5.7.debian"),
        ("5.7", ["libamdhip64.so.5"], "rocm5.7"),
        ("7.2", ["libhipblas.so.3", "libhiprand.so.1", "librocrand.so.1"], "rocm7.2"),
        ("7.2", ["librocfft.so.0", "libhipsparse.so.4", "librccl.so.1"], "rocm7.2"),
        ("10.1", ["libamdhip64.so.7", "librocblas.so.5", "libMIOpen.so.1"], "rocm10.1"),
        ("10.2", ["libamdhip64.so.7"], "rocm10.2.debian"),
        ("6.4", ["libhipsparse.so.4"], "rocm6.4.debian"),
        ("7.2", ["librocalution.so.1"], "rocm7.2.debian"),
    ],
)
def test_the_tag_names_the_vendor_unless_every_soname_is_amds(rocm, needs, local):
    assert "rocm" + rocm_tag(needs, rocm, "debian") == local


@pytest.mark.parametrize(("old", "new"), [("1.0", "1.0+rocm7.2"), ("1.0+abc", "1.0+abc.rocm7.2")])
def test_the_version_changes_in_every_place(tmp_path, old, new):
    original = tmp_path / f"demo-{old}-py3-none-linux_x86_64.whl"
    with WheelFile(original, "w") as wheel:
        wheel.writestr(f"demo-{old}.dist-info/METADATA", f"Version: {old}\n\nVersion: prose\n")
        wheel.writestr(f"demo-{old}.data/scripts/demo", "script")
    tagged = retag(original, "rocm7.2", tmp_path / "tagged", 0)
    assert tagged.name == f"demo-{new}-py3-none-linux_x86_64.whl"
    with WheelFile(tagged) as wheel:  # Checks each file against RECORD.
        metadata = wheel.read(f"demo-{new}.dist-info/METADATA").decode()
        assert metadata == f"Version: {new}\n\nVersion: prose\n"
        assert wheel.read(f"demo-{new}.data/scripts/demo") == b"script"
