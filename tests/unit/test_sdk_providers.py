"""What providers and runtimes decide without running a build."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hipship.config.loader import load_recipe
from hipship.config.sdks import SdkSpec, builtin_sdks
from hipship.rocm.detect import find_installations
from hipship.runtime.base import hides_system_files
from hipship.runtime.host import Host
from hipship.sdk.provider import SdkRequest
from hipship.sdk.root.install import share_files
from support.command import REPOSITORY
from support.in_process import InProcess
from support.layouts import RUNTIME, make_amd, make_tree
from support.stand_in_sdks import (
    IMAGE_DIGEST,
    IMAGE_ID,
    PYTHON,
    make_engine,
    path_with_build_tools,
    scan_of,
)

# hipship's command line, with one more provider.
WITH_NEW_PROVIDER = """
from pathlib import Path
from hipship import registry

registry.PROVIDERS["site"] = registry.ProviderEntry("__main__:SiteProvider", ("path",))

from hipship.cli.main import main
from hipship.rocm.installation import Installation
from hipship.runtime.host import Host
from hipship.sdk.base import Sdk
from hipship.sdk.provider import Provider

class SiteSdk(Sdk):
    runtime = Host({"FROM": "site"})
    digest = "1"
    installation = property(lambda self: Installation(Path(self.request.spec.path)))
    pip_download = None

    def why_no_arch(self, arch):
        return ""

class SiteProvider(Provider):
    def find(self, cache, request):
        return SiteSdk(cache, request)

    install = find

main()
"""


@pytest.fixture
def hipship(cache, recipe_file):
    return InProcess(cache.root, recipe_file.parent)


@pytest.fixture
def declare(recipe_file):
    """Return a function that sets the recipe's table for the SDK `mine`."""
    recipe = recipe_file.read_text()
    return lambda table: recipe_file.write_text(f"{recipe}\n[sdk.mine]\n{table}\n")


@pytest.fixture
def scan(tmp_path):
    make_amd(tmp_path / "image/opt/rocm-7.2", "7.2.0")
    return scan_of(tmp_path / "image")


def install(hipship, env):
    (sdk,) = hipship("sdk", "install", "mine", "--json", env=env).json["sdks"]
    return sdk


def refusal_of(hipship, env):
    return hipship("sdk", "install", "mine", "--json", env=env, expect=3).stderr


@pytest.mark.parametrize(
    ("table", "mistake"),
    [
        ("", "the debian provider requires the key rocm"),
        ('provider = "image"', "the image provider requires the key image"),
        ('path = "/opt/rocm"\nsetup = "true"', "the local provider takes no setup"),
        ('image = "--privileged"', "is not the name of an image"),
        ('provider = "docker"', "'docker' is not allowed"),
    ],
)
def test_an_sdk_takes_the_keys_of_its_provider(hipship, declare, table, mistake):
    declare(table)
    assert mistake in hipship("matrix", expect=2).stderr


def test_a_provider_with_only_find_and_install_is_listed_locked_and_entered(tmp_path, cache):
    def run(*arguments):
        command = [sys.executable, "-c", WITH_NEW_PROVIDER, "sdk", *arguments]
        env = {**os.environ, "HIPSHIP_CACHE": str(cache.root)}
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True)

    shutil.copytree(REPOSITORY / "tests/integration/projects/scale/debian", tmp_path / "debian")
    (tmp_path / "hipship.toml").write_text(
        'package.name = "x"\nmatrix = { rocm = "mine", archs = "gfx90a", formats = "deb" }\n'
        f'sdk.mine = {{ provider = "site", path = "{make_amd(tmp_path / "rocm", "7.2.0")}" }}\n'
    )
    listed = {sdk["name"]: sdk for sdk in json.loads(run("list", "--json"))["sdks"]}
    assert (listed["mine"]["provider"], listed["mine"]["rocm"]) == ("site", "7.2")
    run("lock")
    assert json.loads((tmp_path / "hipship.lock").read_text())["sdks"]["mine"]["provider"] == "site"
    assert run("run", "mine", "--", "printenv", "FROM") == "site\n"


def test_each_built_in_sdk_survives_a_lock():
    for spec in builtin_sdks().values():
        assert SdkSpec.model_validate(spec.model_dump()) == spec
    assert builtin_sdks()["amd-7.2-image"].provider == "image"


@pytest.mark.parametrize(
    ("directory", "hides"), [("/opt", True), ("/usr/src", True), ("/opt/mine", False)]
)
def test_a_mount_in_a_system_directory_would_hide_the_sdk(directory, hides):
    assert hides_system_files(Path(directory)) == hides


def test_a_named_rocm_is_never_replaced_by_another(hipship, declare, tmp_path):
    make_tree(tmp_path / "image/opt/rocm-7.2.0", *RUNTIME)
    make_amd(tmp_path / "image/opt/rocm-6.4.3", "6.4.3")

    def image_with(env, keys=""):
        declare(f'image = "a/b"\n{keys}')
        shutil.rmtree(hipship.cache / "images", ignore_errors=True)
        return make_engine(tmp_path / "engine", scan_of(tmp_path / "image", env))

    named = {"ROCM_PATH": "/opt/rocm-7.2.0"}
    assert install(hipship, image_with({}))["rocm"] == "6.4"
    assert install(hipship, image_with(named, 'rocm = "6.4"'))["rocm"] == "6.4"
    assert "/opt/rocm-7.2.0, and lacks the HIP headers" in refusal_of(hipship, image_with(named))
    refusal = refusal_of(hipship, image_with({"HIP_PATH": "/gone"}))
    assert "no ROCm in /gone, which HIP_PATH names; ROCm 7.2 is" in refusal
    assert "no ROCm 7.1 in the image a/b" in refusal_of(hipship, image_with({}, 'rocm = "7.1"'))


def test_a_named_rocm_that_cannot_build_still_runs_tests(
    recipe_file, declare, cache, tmp_path, monkeypatch
):
    monkeypatch.setenv("CMAKE_PREFIX_PATH", str(make_amd(tmp_path / "other", "6.4.3")))
    declare(f'path = "{make_tree(tmp_path / "runtime", *RUNTIME)}"')
    request = SdkRequest.of(load_recipe(recipe_file), "mine", builds=False)
    assert request.install(cache).rocm == "7.2"


def test_a_path_is_relative_to_the_recipe(recipe_file, declare, cache, tmp_path):
    make_amd(recipe_file.parent / "my rocm", "7.12.0")
    declare('path = "my rocm"')
    elsewhere = InProcess(cache.root, tmp_path / "source")
    env = {"PATH": path_with_build_tools(tmp_path / "tools")}
    outcome = elsewhere("sdk", "install", "mine", "--recipe", recipe_file, "--json", env=env)
    assert outcome.json["sdks"][0]["rocm"] == "7.12"


def test_the_systems_libraries_count_for_a_proof_but_not_its_rocm(tmp_path):
    make_tree(tmp_path / "usr/lib64", "blas/libblas.so.3", "librocblas.so.5")
    make_amd(tmp_path / "opt/rocm", "7.2.0")
    installation = find_installations({}, tmp_path)[0].installation
    assert installation.find_soname("libblas.so.3") == tmp_path / "usr/lib64/blas/libblas.so.3"
    assert installation.find_soname("librocblas.so.5") is None


def test_variables_lose_only_what_leads_into_another_rocm(hipship, declare, tmp_path, capfd):
    own, other = (make_amd(tmp_path / f"rocm-{name}", name) for name in ("6.4.3", "6.4.30"))
    conda = make_tree(tmp_path / "conda", *RUNTIME, "bin/python3")
    (tmp_path / "rocm").symlink_to(other)
    tools = path_with_build_tools(tmp_path / "tools")
    declare(f'path = "{own}"')
    env = {
        "CMAKE_PREFIX_PATH": f"{other}:{conda}",
        "PATH": f"{tmp_path}/rocm/bin:{tools}:{conda}/bin:{own}/bin",
        "CXXFLAGS": f"-O2 -isystem {other}/include -I{own}/include -Wl,-rpath,{other}/lib -g",
        "ROCBLAS_TENSILE_LIBPATH": f"{conda}/lib/rocblas/library",
        "HIP_ROCCLR_HOME": "/elsewhere",
        "HIP_CLANG_PATH": "/elsewhere",
        "EMPTY": "",
    }
    hipship("sdk", "run", "mine", "--", "env", "--null", env=env)
    seen = dict(entry.split("=", 1) for entry in capfd.readouterr().out.split("\0") if entry)
    assert {name: seen[name] for name in env if name in seen} == {
        "CMAKE_PREFIX_PATH": f"{own}:{conda}",
        "PATH": f"{tools}:{conda}/bin:{own}/bin",
        "CXXFLAGS": f"-O2 -I{own}/include -g",
        "HIP_CLANG_PATH": f"{own}/lib/llvm/bin",
        "EMPTY": "",
    }


@pytest.mark.parametrize(
    "flags",
    [
        "-Wl,-rpath,/mine:{other}/lib",
        "-Wl,-rpath -Wl,{other}/lib",
        "-iquote {other}/include",
        '--rocm-path="{other}"',
        "-D CMAKE_PREFIX_PATH=/mine;{other}",
    ],
)
def test_a_flag_that_leads_into_another_rocm_is_removed_whole(
    hipship, declare, tmp_path, capfd, flags
):
    declare(f'path = "{make_amd(tmp_path / "my rocm", "7.2.0")}"')
    other = make_amd(tmp_path / "rocm-6", "6.4.3")
    env = {
        "PATH": path_with_build_tools(tmp_path / "tools"),
        "CMAKE_PREFIX_PATH": str(other),
        "HIPFLAGS": f"-O2 {flags.format(other=other)} -g",
    }
    hipship("sdk", "run", "mine", "--", "printenv", "HIPFLAGS", env=env)
    assert capfd.readouterr().out == "-O2 -g\n"


def test_with_no_sandbox_commands_get_paths_that_need_no_quotes_and_keep_their_text(tmp_path):
    (tmp_path / "a b:c").mkdir()
    mount = Host().mount(tmp_path / "a b:c", "/build", writable=True)
    Host().extended(mount).check("writing", ["sh", "-c", f"echo /build/x > {mount.inside}/file"])
    assert (tmp_path / "a b:c/file").read_text() == "/build/x\n"


def test_with_no_sandbox_a_tests_search_path_adds_to_that_of_the_unpacked_artifacts(cache):
    installed = Host({"LD_LIBRARY_PATH": "/rocm"}).searching("LD_LIBRARY_PATH", "/unpacked")
    with installed.layer(cache) as runtime:
        test = runtime.extended(env={"LD_LIBRARY_PATH": "/emulator"})
        printed = test.read("printenv", ["printenv", "LD_LIBRARY_PATH"])
    assert printed == "/emulator:/unpacked:/rocm\n"


def test_a_pull_gives_the_digest_of_its_own_registry(hipship, declare, scan, tmp_path):
    engine = make_engine(tmp_path / "engine", scan)
    declare('image = "localhost/a"')
    assert "localhost/ names no registry" in refusal_of(hipship, engine)
    declare('image = "example.org/a/b:1"')
    assert install(hipship, engine)["image"]["digest"] == IMAGE_DIGEST
    assert (tmp_path / "engine/pulled").read_text() == "example.org/a/b:1\n"


def test_a_locked_image_is_pulled_by_its_digest_alone(hipship, declare, scan, tmp_path):
    reference = f"host:5000/a:1@{IMAGE_DIGEST}"
    declare(f'image = "{reference}"')
    image = {"reference": reference, "digest": IMAGE_DIGEST, "id": IMAGE_ID}
    lock = {"version": 1, "sdks": {"mine": {"root": None, "image": image}}}
    (tmp_path / "hipship.lock").write_text(json.dumps(lock))
    install(hipship, make_engine(tmp_path / "engine", scan))
    assert (tmp_path / "engine/pulled").read_text() == f"host:5000/a@{IMAGE_DIGEST}\n"


def test_a_short_name_gives_the_digest_that_podman_keeps_under_the_full_one(
    hipship, declare, scan, tmp_path
):
    declare('image = "a/b:1"')
    engine = make_engine(tmp_path / "engine", scan, repository="example.org/a/b")
    assert install(hipship, engine)["image"]["digest"] == IMAGE_DIGEST


@pytest.mark.parametrize(
    "refusal",
    [
        'short-name "a/b" did not resolve to an alias',
        "short-name resolution enforced but cannot prompt without a TTY",
    ],
)
def test_podmans_refusal_of_a_short_name_says_what_to_set(hipship, declare, tmp_path, refusal):
    declare('image = "a/b"')
    engine = make_engine(tmp_path / "engine", {}, pull=f"echo 'Error: {refusal}' >&2; false")
    assert "`unqualified-search-registries`" in refusal_of(hipship, engine)


@pytest.fixture
def cached_image(declare, tmp_path, cache, monkeypatch):
    """Put the image SDK `mine` in the cache, as it was stored before the image had a digest."""
    declare('image = "a/b:1"\nsetup = "true"')
    record = {
        "version": 1,
        "name": "mine",
        "spec": {"provider": "image", "packages": [], "image": "a/b:1", "setup": "true"},
        "extras": [],
        "base": {"reference": "a/b:1", "digest": None, "id": IMAGE_ID},
        "id": IMAGE_ID,
        "prefix": "/usr",
        "env": {},
        "programs": [],
        "python": PYTHON,
    }
    directory = cache.root / "images/mine-81e25ba05479b02a"
    make_amd(directory / "files/usr", "7.2.0")
    (directory / "image.json").write_text(json.dumps(record))
    for name, value in make_engine(tmp_path / "engine", {}).items():
        monkeypatch.setenv(name, value)
    (tmp_path / "engine/pulled").touch()


def test_a_cached_image_has_todays_digest(cached_image, hipship):
    sdk = install(hipship, {})
    assert (sdk["id"], sdk["image"]["digest"]) == ("mine@81e25ba0", IMAGE_DIGEST)


def test_a_cached_image_can_be_removed_with_no_engine(cached_image, hipship):
    hipship("sdk", "remove", "mine", env={"HIPSHIP_CONTAINER_ENGINE": "no-such-engine"})
    assert not list(hipship.cache.glob("images/*"))


def test_an_engine_that_fails_says_why(hipship, declare, tmp_path):
    declare('image = "a"')
    engine = make_engine(tmp_path / "engine", {}, pull="echo Error: denied; false")
    assert "could not pull a: Error: denied" in refusal_of(hipship, engine)
    engine = {"HIPSHIP_CONTAINER_ENGINE": "sh -c 'echo Cannot connect to the daemon; false'"}
    assert "`sh image inspect` failed: Cannot connect" in refusal_of(hipship, engine)


def test_an_images_pip_gets_a_directory_of_wheels_but_not_the_machines_usr(
    cached_image, recipe_file, cache, tmp_path, monkeypatch
):
    make_tree(tmp_path, "wheels/a.whl", "index/simple/index.html")
    monkeypatch.setenv("PIP_FIND_LINKS", f"{tmp_path}/wheels /usr /tmp/")
    arguments = [f"--index-url={tmp_path.as_uri()}/index/simple/"]
    sdk = SdkRequest.of(load_recipe(recipe_file), "mine").find(cache)
    printed = sdk.pip_download(tmp_path / "out", arguments, {}).stdout
    mounted = set(re.findall(r"target=([^,\n]+)", printed))
    assert {f"{tmp_path}/index", f"{tmp_path}/wheels"} <= mounted
    assert not {"/usr", "/tmp", "/tmp/"} & mounted


def test_the_paths_in_an_images_scan_cannot_leave_its_directory(hipship, declare, scan, tmp_path):
    declare('image = "a/b"')
    scan["files"]["/../../up"] = "x"
    scan["links"]["/opt/rocm"] = "/../opt/rocm-7.2"
    install(hipship, make_engine(tmp_path / "engine", scan))
    (files,) = hipship.cache.glob("images/*/files")
    assert (files / "up").read_text() == "x"
    assert (files / "opt/rocm").readlink() == Path("rocm-7.2")


def test_roots_share_the_files_that_are_the_same(tmp_path):
    contents = {
        "old": {"same": "a", "changed": "b"},
        "new": {"same": "a", "changed": "c", "x": "d"},
    }
    for root, files in contents.items():
        for name, letter in files.items():
            file = make_tree(tmp_path / root, f"usr/{name} = {letter * 20000}") / "usr" / name
            os.utime(file, (1, 1))
    share_files(tmp_path / "new", [tmp_path / "gone", tmp_path / "old"])
    assert {
        file.name: (file.read_text()[0], file.stat().st_nlink)
        for file in tmp_path.glob("new/usr/*")
    } == {"same": ("a", 2), "changed": ("c", 1), "x": ("d", 1)}
