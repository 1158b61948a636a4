"""Image SDKs with the real podman, on an image that `sdk export` makes. None is pulled."""

import json
import subprocess
from pathlib import Path

import pytest

from hipship.sdk.provider import SdkRequest
from hipship.util.cache import Cache
from support.command import Hipship, replace_in
from support.podman import private_podman

pytestmark = pytest.mark.slow

IMAGE = "localhost/hipship/rocm:5.7"
# Half of the root, and nothing that these builds use.
UNUSED = ("lib/*/librocblas*", "lib/*/cmake/rocblas", "lib/llvm-*/lib/*.a", "share/doc")
UNUSED += ("lib/*/libclang-17*", "lib/llvm-*/lib/clang/*/lib/linux/*san*", "lib/python3*/config-*")


@pytest.fixture(scope="module")
def podman(users_cache):
    sdk = SdkRequest.of(None, "5.7").install_whole(users_cache)
    with users_cache.scratch() as scratch, private_podman(scratch) as podman:
        small = Cache(scratch / "cache").directory("sdks") / f"5.7-{'0' * 16}"
        subprocess.run(["cp", "-al", sdk.directory, small], check=True)
        unused = [path for pattern in UNUSED for path in small.glob(f"root/usr/{pattern}")]
        subprocess.run(["rm", "-r", *unused], check=True)
        exporter = Hipship(scratch / "cache", scratch)
        made = exporter(
            "sdk", "export", "5.7@00000000", "--no-kernels", "--json", env=podman.env
        ).json
        assert made == {"name": "5.7", "rocm": "5.7", "image": IMAGE}
        yield podman


@pytest.fixture
def hipship(hipship, podman, monkeypatch):
    for name, value in podman.env.items():
        monkeypatch.setenv(name, value)
    with (hipship.cwd / "pyproject.toml").open("a") as recipe:
        recipe.write(f'\n[tool.hipship.sdk.mine]\nimage = "{IMAGE}"\n')
    replace_in(hipship.cwd / "pyproject.toml", 'rocm = ["5.7"]', 'rocm = ["mine"]')
    return hipship


def test_it_builds_proves_and_tests_and_leaves_nothing_in_the_engine(hipship, podman):
    recipe = hipship.cwd / "pyproject.toml"
    replace_in(recipe, 'symbol = "scale_banner"', 'links = "libamdhip64.so"')
    replace_in(recipe, "test -f {source}/CMakeLists.txt", "dpkg -s scale || pip show scale")
    before = podman("images", "--all", "--quiet")
    report = hipship("test", "--format", "wheel,deb", "--json").json
    assert [(cell["id"], cell["status"], cell["level"]) for cell in report["cells"]] == [
        ("rocmmine-gfx90a", "passed", "host")
    ]
    wheel = Path(report["builds"][0]["artifacts"][0])
    assert wheel.name == "scale-1.0+rocm5.7-py3-none-manylinux_2_28_x86_64.whl"
    image = json.loads(Path(f"{wheel}.manifest.json").read_text())["sdk"]["image"]
    assert image["id"] == f"sha256:{podman('inspect', '--format={{.Id}}', IMAGE)}"
    assert (podman("images", "--all", "--quiet"), podman("ps", "--all", "--quiet")) == (before, "")


def test_a_lock_keeps_the_image_when_its_tag_moves(hipship, podman):
    def marker(*flags):
        script = "cat /marker 2>/dev/null || echo first"
        return hipship("sdk", "run", "mine", *flags, "--", "sh", "-c", script).stdout.strip()

    recipe, moving = hipship.cwd / "pyproject.toml", "localhost/moving:latest"
    replace_in(recipe, IMAGE, moving)
    replace_in(recipe, 'archs = ["gfx90a"]', 'archs = ["gfx90a"], formats = "deb"')
    podman("tag", IMAGE, moving)
    (first,) = hipship("sdk", "lock", "--json").json["sdks"]
    locked = json.loads((hipship.cwd / "hipship.lock").read_text())["sdks"]["mine"]["image"]
    assert locked == first["image"]
    assert locked["digest"] == podman("inspect", "--format={{.Digest}}", moving)

    podman.derive(IMAGE, "echo second > /marker", moving)
    assert marker() == "first"
    (second,) = hipship("sdk", "lock", "--update", "--json").json["sdks"]
    assert (marker(), second["id"] == first["id"]) == ("second", False)

    podman("rmi", moving)
    assert "which podman lacks" in hipship("sdk", "install", "mine", expect=3).stderr
    replace_in(recipe, moving, IMAGE)
    assert "does not cover the recipe's provider or image" in hipship("build", expect=2).stderr


def test_setup_adds_to_the_image_once_and_remove_takes_that_away(hipship, podman):
    recipe, before = hipship.cwd / "pyproject.toml", podman("images", "--all", "--quiet")
    setup = 'packages = "extra rocfft"\nsetup = "echo $HIPSHIP_PACKAGES >> /added"\nimage ='
    replace_in(recipe, "image =", setup)
    replace_in(recipe, "/added", "/added; echo $ftp_proxy | rev > /proxy")
    hipship("sdk", "install", "mine", env={"ftp_proxy": "http://ci:s3cr3t@127.0.0.1:1"})
    (made,) = podman("images", "--quiet", "localhost/hipship-sdk").split()
    assert "s3cr3t" not in podman("inspect", made) + podman("history", "--no-trunc", made)
    assert "t3rc3s" in hipship("sdk", "run", "mine", "--", "cat", "/proxy").stdout
    ran = hipship("sdk", "run", "mine", "--", "sh", "-c", "cat /added > made; exit 7", expect=7)
    assert (hipship.cwd / "made").read_text() == "extra librocfft-dev\n", ran.stderr
    hipship("sdk", "remove", "mine")
    assert podman("images", "--all", "--quiet") == before
