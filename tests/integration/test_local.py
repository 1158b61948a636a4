"""`--rocm local`, with hipship itself inside a Debian root: no network, and no bubblewrap."""

import json
import multiprocessing
import sys
import tomllib
import zipfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from hipship.build.install import fetch_tools
from hipship.config.loader import load_recipe
from hipship.formats.base import InstallContext, get_format
from hipship.python_env.packages import wheels_for, with_wheels
from hipship.python_env.sysroot import ensure_sysroot, sysroot_for
from hipship.runtime.base import Mount
from hipship.sdk.lock import WheelRequest, read_lock
from hipship.sdk.provider import SdkRequest
from hipship.util.cache import Cache
from hipship.util.downloads import DownloadStore
from support.command import REPOSITORY, Outcome, replace_in
from support.layouts import make_amd
from support.wheels import make_wheel

GEMM_CORE = REPOSITORY / "recipes/gemm-core/hipship.toml"
# Where sbuild works, and the name that hipship's own build directory has in a sandbox.
PROJECT = "/build/project"

# The root's HIP once more, without rocBLAS, as AMD would lay it out.
SECOND_ROCM = """
to=/opt/rocm-5.6.1 libraries=lib/x86_64-linux-gnu
mkdir -p $to/.info && echo 5.6.1-1 > $to/.info/version && ln -s $to /opt/rocm && cd /usr
cp -a --parents bin/hip* include/h[is][pa] share/hip $libraries/cmake/[hA]* \
    $libraries/cmake/amd_comgr $libraries/libamdhip64.so* $libraries/libh[is][pa]* $to
ln -s /usr/$libraries/libamd_comgr* $to/$libraries && ln -s /usr/lib/llvm-17 $to/lib
echo '#define IS_FROM_OPT' >> $to/include/hip/hip_runtime.h
mkdir -p $to/lib/cmake/rocfft && touch $to/lib/cmake/rocfft/rocfft-config.cmake
"""
# They send Conan and rpmbuild to the user's own directories.
PACKAGERS_SETTINGS = """
echo conan_home=/opt/own > '/build/a cache/.conanrc'
mkdir -p /etc/rpm && printf '%%_%sdir /opt/own\\n' source spec build rpm srcrpm > /etc/rpm/macros
"""
FEATURES = "".join(
    f'[tool.hipship.features.{name}]\noption = "WITH_{name}"\nneeds = "{name}"\n'
    f'proof.links = "lib{name}.so"\n'
    for name in ("rocblas", "rocfft")
)


class Root:
    def __init__(self, runtime):
        self.runtime = runtime

    def shell(self, script):
        self.runtime.check("preparing the root", ["sh", "-ec", script])

    def __call__(self, *arguments, env=None, expect=0):
        result = self.runtime.extended(env=env).capture(["python3", "-m", "hipship", *arguments])
        assert "Traceback" not in result.stderr, result.stderr
        assert result.status == expect, result.output
        return Outcome(result.status, result.stdout, result.stderr)


@pytest.fixture
def enter(users_cache, hipship, tmp_path):
    """Open a root whose Python can run hipship, and has the builds' tools as local wheels."""
    # The recipe's lock does not cover these packages.
    request = replace(SdkRequest.of(load_recipe(GEMM_CORE), "5.7"), locked=None, locked_peers=())
    sdk = request.install_whole(users_cache)
    own = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    wheels = wheels_for(sdk, WheelRequest(requires=own))
    (packages,) = with_wheels(sdk.runtime, sdk, wheels).mounts
    sysroot = ensure_sysroot(users_cache, sysroot_for(sdk))

    @contextmanager
    def inside(recipe, formats, cache):
        needs = [get_format(name).needs(load_recipe(recipe)).python for name in formats]
        sets = [wheels_for(sdk, WheelRequest(requires=sorted(set(names)))) for names in needs]
        for name in ("cache/sysroots", "opt"):
            (tmp_path / name).mkdir(parents=True)
        mounts = [
            *(
                Mount(DownloadStore(users_cache).path_of(file), f"/wheels/{file.filename}")
                for file in {file for wheel_set in sets for file in wheel_set.files}
            ),
            replace(packages, inside="/packages"),
            Mount(REPOSITORY, "/repository"),
            Mount(hipship.cwd, PROJECT, writable=True),
            Mount(tmp_path / "opt", "/opt", writable=True),
            Mount(tmp_path / "cache", cache, writable=True),
            Mount(sysroot, f"{cache}/sysroots/{sysroot.name}"),
        ]
        env = {
            "PYTHONPATH": "/packages:/repository/buildtools",
            "PYTHONPYCACHEPREFIX": f"{cache}/bytecode",
            "HIPSHIP_CACHE": cache,
            "HIPSHIP_OFFLINE": "1",
            "PIP_FIND_LINKS": "/wheels",
        }
        with sdk.runtime.throwaway(users_cache) as runtime:
            assert not sdk.has("bwrap")
            yield Root(runtime.extended(*mounts, env=env, cwd=PROJECT))

    return inside


def test_pip_settings_for_the_users_own_installs_stop_none_of_hipships(tmp_path, monkeypatch):
    wheel = tmp_path / "tiny-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "")
        archive.writestr(
            "tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1"
        )
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    for name in ("PIP_REQUIRE_VIRTUALENV", "PIP_USER", "PIP_NO_INDEX"):
        monkeypatch.setenv(name, "true")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    make_amd(tmp_path / "rocm", "7.2.0")
    (tmp_path / "hipship.toml").write_text(
        'package.name = "x"\nmatrix.archs = "gfx90a"\n'
        f'sdk.mine = {{ path = "rocm", python = "{sys.prefix}/bin/python3" }}\n'
    )
    request = SdkRequest.of(load_recipe(tmp_path / "hipship.toml"), "mine", builds=False)
    sdk = request.install(Cache(tmp_path / "cache"))
    runtime = with_wheels(sdk.runtime, sdk, wheels_for(sdk, WheelRequest(requires=["tiny"])))
    runtime.check("import", ["python3", "-c", "import tiny"])
    site = str(tmp_path / "site")
    get_format("wheel").install(InstallContext(sdk, sdk.runtime, runtime, [wheel], site, None))
    assert (tmp_path / "site/tiny.py").exists()


def test_commands_for_another_python_run_in_any_sdk_and_in_a_later_run(new_cache, tmp_path):
    # Its path has a space, so a local SDK reaches it through links that last for one run.
    cache = Cache(new_cache(["downloads", "locks", "sdks"]))
    files = {
        "tiny.py": "import sys\ndef main(): print(sys.version[:4])",
        "tiny-1.dist-info/entry_points.txt": "[console_scripts]\ntiny = tiny:main\n",
    }
    wheel = DownloadStore(cache).adopt(make_wheel(tmp_path, "tiny", "1", files))
    locked = read_lock(REPOSITORY / "tests/data/pythons").sdks["5.7"].wheels
    python = next(wheels for wheels in locked if wheels.python == "3.12")
    wheels = python.model_copy(update={"files": [wheel]})
    sdks = [SdkRequest.of(None, name, builds=False).install(cache) for name in ("local", "5.7")]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as earlier_run:
        earlier_run.submit(fetch_tools, sdks[0], wheels).result()
    printed = [with_wheels(sdk.runtime, sdk, wheels).capture(["tiny"]).output for sdk in sdks]
    assert printed == ["3.12", "3.12"]


def test_every_format_is_built_and_tested_and_the_machine_stays_as_it_was(enter, hipship):
    formats = ["wheel", "deb", "rpm", "conan"]
    with enter(hipship.cwd / "pyproject.toml", formats, "/build/a cache") as root:
        root.shell(PACKAGERS_SETTINGS)
        flags = ["--rocm", "local", "--json"]
        report = root("test", *flags, "--format", ",".join(formats)).json
        assert [build["status"] for build in report["builds"]] == ["built"] * 4
        assert [(cell["id"], cell["status"], cell["level"]) for cell in report["cells"]] == [
            ("rocmlocal-gfx90a", "passed", "host")
        ]
        wheel = Path(report["builds"][0]["artifacts"][0]).relative_to(PROJECT)
        assert wheel.name == "scale-1.0+rocm5.7-py3-none-manylinux_2_28_x86_64.whl"
        manifest = json.loads((hipship.cwd / f"{wheel}.manifest.json").read_text())
        assert (manifest["sdk"]["provider"], manifest["archs"]) == ("local", ["gfx90a"])
        root.shell("test ! -e /usr/lib/scale -a ! -e /opt/own; if pip show scale; then exit 1; fi")
        assert root("build", *flags).cells["rocmlocal-wheel"]["status"] == "cached"
        rebuilt = root("build", *flags, env={"USE_FAST_PATH": "1"})
        assert rebuilt.cells["rocmlocal-wheel"]["status"] == "built"


@pytest.mark.nightly
def test_gemm_core_builds_with_its_own_kernel_where_there_is_no_rocblas(enter, hipship):
    with enter(GEMM_CORE, ["wheel"], "/cache") as root:
        root.shell("dpkg --purge librocblas-dev librocblas0")
        flags = ["--rocm", "local", "--arch", "gfx90a", "--format", "wheel", "--json"]
        cell = root("build", "/repository/recipes/gemm-core", *flags).cells["rocmlocal-wheel"]
    assert cell["features"] == {"rocblas": False, "hipblaslt": False}
    with zipfile.ZipFile(hipship.cwd / Path(cell["artifacts"][0]).relative_to(PROJECT)) as wheel:
        plugins = [Path(name).name for name in wheel.namelist() if "/rocm5.7/lib" in name]
    assert plugins == ["libgemm_core_hip_plugin.so"]


def test_neither_of_two_rocms_leaks_into_the_others_build(enter, hipship):
    with (hipship.cwd / "pyproject.toml").open("a") as recipe:
        recipe.write(FEATURES)
    check = "#ifndef IS_FROM_OPT\n#error the header of /usr\n#endif\n__global__"
    replace_in(hipship.cwd / "src/scale.hip", "__global__", check)

    def features(env):
        return root("matrix", "--rocm", "local", "--json", env=env).json["sdks"][0]["features"]

    def preprocess(header, env, expect=0):
        script = f"echo '#include <{header}>' | $HIPCXX -x hip --cuda-host-only -E -dM -"
        return root("sdk", "run", "local", "--", "sh", "-c", script, env=env, expect=expect)

    with enter(hipship.cwd / "pyproject.toml", [], "/cache") as root:
        root.shell(SECOND_ROCM)
        of_usr = {"ROCM_PATH": "/usr", "CPATH": "/opt/rocm/include", "rocfft_ROOT": "/opt/rocm"}
        assert features(of_usr) == {"banner": True, "rocblas": True, "rocfft": False}
        assert "IS_FROM_OPT" not in preprocess("hip/hip_runtime.h", of_usr).stdout

        of_opt = {"ROCM_PATH": "/opt/rocm"}
        assert features(of_opt) == {"banner": True, "rocblas": False, "rocfft": True}
        refused = preprocess("rocblas/rocblas.h", of_opt, expect=1).stderr
        assert "rocblas.h is only in another ROCm, that of /usr" in refused
        flags = ["--rocm", "local", "--format", "rpm", "--without", "rocfft", "--json"]
        built = root("build", *flags, env=of_opt).cells["rocmlocal-rpm"]["artifacts"]
        assert ".rocm5.6." in built[0]

        by_path = "echo '#include <hip/hip_version.h>' | {}/clang -E -I/opt/rocm/include -"
        line = f'build.before-build = ["{by_path.format("$HIP_CLANG_PATH")}"]\npackage.name'
        replace_in(hipship.cwd / "pyproject.toml", "package.name", line)
        refused = root("build", *flags, env=of_usr, expect=1).stderr
        assert "/opt/rocm/include/hip/hip_version.h, a header of another ROCm" in refused


# Moves the second ROCm's libraries to lib, as AMD has them, and adds two that the table lacks:
# one that a later ROCm may have, and the compiler's own.
UNLISTED_LIBRARIES = """
cd /opt/rocm/lib && mkdir openmp && mv x86_64-linux-gnu/lib* .
mv x86_64-linux-gnu/cmake/* cmake && rm -r x86_64-linux-gnu
sed -i 's|lib/x86_64-linux-gnu|lib|g; s|/[.][.]/[.][.]/[.][.]/[.][.]/|/../../../|' cmake/*/*.cmake
sed -si '0,/(_IMPORT_PREFIX "${_IMPORT_PREFIX}" PATH)/{//d}' cmake/*/*.cmake
sed -i 's|_IMPORT_PREFIX "/usr"|_IMPORT_PREFIX "/opt/rocm"|' cmake/*/*.cmake
for file in librocnew.so.1 openmp/libomp.so; do
  cc -xc /dev/null -shared -nostdlib -Wl,-soname,$(basename $file) -o $file
done
"""
LINK_THEM = """
target_link_libraries(scale PRIVATE
  -Wl,--no-as-needed /opt/rocm/lib/librocnew.so.1 /opt/rocm/lib/openmp/libomp.so)
set_target_properties(scale PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
"""


def test_a_wheel_leaves_out_a_library_in_rocms_prefix_that_the_table_lacks(enter, hipship):
    with (hipship.cwd / "CMakeLists.txt").open("a") as project:
        project.write(LINK_THEM)
    with enter(hipship.cwd / "pyproject.toml", ["wheel"], "/cache") as root:
        root.shell(SECOND_ROCM + UNLISTED_LIBRARIES)
        built = root("build", "--rocm", "local", "--json", env={"ROCM_PATH": "/opt/rocm"})
    (file,) = built.cells["rocmlocal-wheel"]["artifacts"]
    with zipfile.ZipFile(hipship.cwd / Path(file).relative_to(PROJECT)) as wheel:
        bundled = [Path(name).name for name in wheel.namelist() if ".libs/lib" in name]
    assert [name.partition("-")[0] for name in bundled] == ["libomp"]
    assert "librocnew.so.1 is not bundled, since it is ROCm's" in built.stderr
    assert "has the name of ROCm's own libomp.so" in built.stderr
