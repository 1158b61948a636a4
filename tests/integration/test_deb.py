"""A packager's own debian/ directory, whose rules know nothing of hipship."""

import struct
import subprocess

from hipship.registry import FORMATS, tools_for_tests
from hipship.sdk.provider import SdkRequest
from hipship.util.cache import Cache
from support.command import replace_in

PATCH = """\
X-Hipship-ROCm: >=7
--- a/src/factor.hpp
+++ b/src/factor.hpp
@@ -2 +2 @@
-constexpr float kFactor = 3.25f;
+constexpr float kFactor = 7.75f;
"""


def test_an_ordinary_user_builds_and_tests_plain_packaging_with_its_patches(hipship):
    patches = hipship.cwd / "debian/patches"
    patches.mkdir()
    (patches / "series").write_text("factor.patch\n")
    (patches / "factor.patch").write_text(PATCH)
    (hipship.cwd / "debian/debhelper-build-stamp").write_text("scale\n")
    assert "package.patches" in hipship("build", "--format", "deb", expect=2).stderr

    recipe = hipship.cwd / "pyproject.toml"
    replace_in(recipe, "package.name", 'package.patches = "debian/patches"\npackage.name')
    # This user has no subordinate ids, without which no layer can be installed.
    for name in ("5.7", "7.2"):
        sdk = SdkRequest.of(None, name).install(Cache(hipship.cache))
        sdk.with_tools(FORMATS["deb"].tools)
        sdk.with_kernels(["gfx90a"]).with_tools(tools_for_tests("deb"))
    as_user = ["unshare", "--map-user=1000", "--map-group=1000"]
    report = hipship("test", "--format", "deb", "--rocm", "5.7,7.2", "--json", prefix=as_user).json
    assert [cell["status"] for cell in report["cells"]] == ["passed", "passed"]
    expected = [([], 3.25), (["factor.patch"], 7.75)]
    for cell, (applied, factor) in zip(report["builds"], expected, strict=True):
        (deb,) = (file for file in cell["artifacts"] if file.endswith(".deb"))
        contents = subprocess.check_output(["dpkg-deb", "--fsys-tarfile", deb])
        assert cell["patches"] == applied
        assert struct.pack("<f", factor) in contents
    for log in hipship.cache.glob("logs/*-deb-????????.log"):
        compile_line = next(line for line in log.read_text().splitlines() if "-x hip -c" in line)
        assert " -O2 " in compile_line


def test_a_missing_dependency_is_named(hipship):
    replace_in(hipship.cwd / "debian/control", "\nDepends: ", "\nDepends: python3-numpy, ")
    stderr = hipship("test", "--format", "deb", expect=1).stderr
    assert "scale depends on python3-numpy" in stderr
    assert "build.packages" in stderr


def test_a_lintian_error_fails_the_cell(hipship):
    (hipship.cwd / "debian/copyright").unlink()
    stderr = hipship("build", "--format", "deb", expect=1).stderr
    assert "lintian failed: E: scale: no-copyright-file" in stderr
    assert not (hipship.cwd / "dist").exists()
