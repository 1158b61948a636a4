"""What providers and runtimes decide without running a build."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hipship.config.loader import load_recipe
from hipship.config.sdks import SdkSpec, builtin_sdks
from hipship.rocm.installation import Installation
from hipship.runtime.base import hides_system_files
from hipship.runtime.container import Engine, repository_of
from hipship.runtime.host import Host
from hipship.sdk.base import PythonInfo
from hipship.sdk.provider import SdkRequest, cached_sdks, get_provider
from hipship.sdk.providers.debian.bootstrap import share_files
from hipship.sdk.providers.image import RECORD_NAME, ImageRecord, ImageScan
from hipship.sdk.providers.rocm_selection import RocmIsolation, choose_rocm
from hipship.util.documents import write_document
from hipship.util.errors import BadInputError, MachineError, SdkUnavailableError
from support.command import REPOSITORY
from support.layouts import RUNTIME, make_amd, make_tree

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
def test_an_sdk_takes_the_keys_of_its_provider(recipe_file, table, mistake):
    recipe_file.write_text(f"{recipe_file.read_text()}\n[sdk.mine]\n{table}\n")
    with pytest.raises(BadInputError, match=mistake):
        load_recipe(recipe_file)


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
    assert builtin_sdks()["amd-7.2"].provider == "image"


@pytest.mark.parametrize(
    ("directory", "hides"), [("/opt", True), ("/usr/src", True), ("/opt/mine", False)]
)
def test_a_mount_in_a_system_directory_would_hide_the_sdk(directory, hides):
    assert hides_system_files(Path(directory)) == hides


def test_a_named_rocm_is_never_replaced_by_another(tmp_path):
    make_tree(tmp_path / "opt/rocm-7.2.0", *RUNTIME)
    make_amd(tmp_path / "opt/rocm-6.4.3", "6.4.3")

    def chosen(environ, builds=True, **keys):
        spec = SdkSpec(provider="local", **keys)
        return choose_rocm("x", spec, environ, tmp_path, "the test", builds)[0].version()

    assert chosen({}) == chosen({"ROCM_PATH": "/opt/rocm-7.2.0"}, rocm="6.4") == "6.4"
    assert chosen({}, builds=False, path="/opt/rocm-7.2.0") == "7.2"
    with pytest.raises(MachineError, match=r"/opt/rocm-7\.2\.0, and lacks the HIP headers"):
        chosen({"ROCM_PATH": "/opt/rocm-7.2.0"})
    with pytest.raises(MachineError, match=r"no ROCm in /gone, which HIP_PATH names; ROCm 7\.2 is"):
        chosen({"HIP_PATH": "/gone"})
    with pytest.raises(MachineError, match=r"no ROCm 7\.1 in the test"):
        chosen({}, rocm="7.1")


def test_a_path_is_relative_to_the_recipe(recipe_file, cache):
    make_amd(recipe_file.parent / "my rocm", "7.12.0")
    recipe_file.write_text(f'{recipe_file.read_text()}\n[sdk.mine]\npath = "my rocm"\n')
    request = SdkRequest.of(load_recipe(recipe_file), "mine", builds=False)
    assert request.install(cache).rocm == "7.12"


def test_the_systems_libraries_count_for_a_proof_but_not_its_rocm(tmp_path):
    make_tree(tmp_path / "usr/lib64", "blas/libblas.so.3", "librocblas.so.5")
    installation = Installation(make_amd(tmp_path / "opt/rocm", "7.2.0"), tmp_path)
    assert installation.find_soname("libblas.so.3") == tmp_path / "usr/lib64/blas/libblas.so.3"
    assert installation.find_soname("librocblas.so.5") is None


def test_variables_lose_only_what_leads_into_another_rocm(tmp_path):
    own, other = (make_amd(tmp_path / f"rocm-{name}", name) for name in ("6.4.3", "6.4.30"))
    conda = make_tree(tmp_path / "conda", *RUNTIME, "bin/python3")
    (tmp_path / "rocm").symlink_to(other)
    isolation = RocmIsolation(Installation(own), [Installation(other), Installation(conda)])
    assert isolation.cleaned(
        {
            "PATH": f"{tmp_path}/rocm/bin:{conda}/bin:{own}/bin",
            "CXXFLAGS": f"-O2 -isystem {other}/include -I{own}/include -Wl,-rpath,{other}/lib -g",
            "ROCBLAS_TENSILE_LIBPATH": f"{conda}/lib/rocblas/library",
            "HIP_CLANG_PATH": "/elsewhere",
            "EMPTY": "",
        }
    ) == {"PATH": f"{conda}/bin:{own}/bin", "CXXFLAGS": f"-O2 -I{own}/include -g", "EMPTY": ""}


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


def stand_in_engine(tmp_path, pull, repository="a/b"):
    """Return an engine that has the image once `pull` succeeds, and whose `run` only echoes."""
    digests = [f"b-a/b@sha256:{'2' * 64}", f"{repository}@sha256:{'3' * 64}"]
    image = {"Id": "1" * 64, "RepoDigests": digests}
    script = f"""
        cd {shlex.quote(str(tmp_path))}
        if [ "$1" = pull ]; then {pull} && touch pulled
        elif [ "$1" = run ]; then printf '%s\\n' "$@"
        elif [ -e pulled ]; then echo '{json.dumps([image])}'
        else echo "Error: No such image" >&2; exit 1; fi
    """
    return Engine(("sh", "-c", script, "engine"))


def test_a_pull_gives_the_digest_of_its_own_registry(tmp_path):
    engine = stand_in_engine(tmp_path, "true")
    with pytest.raises(SdkUnavailableError, match="localhost/ names no registry"):
        engine.pull("localhost/a")
    assert engine.inspect("example.org/a/b:1") is None
    assert engine.pull("example.org/a/b:1").digest == f"sha256:{'3' * 64}"
    assert repository_of(f"host:5000/a:1@sha256:{'3' * 64}") == "host:5000/a"


def test_a_short_name_gives_the_digest_that_podman_keeps_under_the_full_one(tmp_path):
    engine = stand_in_engine(tmp_path, "true", "example.org/a/b")
    assert engine.pull("a/b:1").digest == f"sha256:{'3' * 64}"


@pytest.mark.parametrize(
    "refusal",
    [
        'short-name "a/b" did not resolve to an alias',
        "short-name resolution enforced but cannot prompt without a TTY",
    ],
)
def test_podmans_refusal_of_a_short_name_says_what_to_set(tmp_path, refusal):
    with pytest.raises(SdkUnavailableError) as raised:
        stand_in_engine(tmp_path, f"echo 'Error: {refusal}' >&2; false").pull("a/b")
    assert "`unqualified-search-registries`" in raised.value.remedy


@pytest.fixture
def cached_image(tmp_path, cache, monkeypatch):
    """The request for an image SDK that is in the cache, from before the image had a digest."""
    engine, spec = stand_in_engine(tmp_path, "true"), SdkSpec(image="a/b:1", setup="true")
    base = engine.pull(spec.image)
    directory = cache.directory("images", "mine-81e25ba05479b02a")
    record = ImageRecord(
        name="mine",
        spec=spec,
        extras=[],
        base=base.model_copy(update={"digest": None}),
        id=base.id,
        prefix="/usr",
        env={},
        programs=[],
        python=PythonInfo(version="3.12", build="", folders={}, packages=[]),
    )
    write_document(directory / RECORD_NAME, record)
    monkeypatch.setenv("HIPSHIP_CONTAINER_ENGINE", shlex.join(engine.command))
    return SdkRequest("mine", get_provider("image"), spec)


def test_a_cached_image_has_todays_digest_and_can_be_removed_with_no_engine(
    cached_image, cache, monkeypatch
):
    assert cached_image.find(cache).image.digest == f"sha256:{'3' * 64}"
    monkeypatch.setenv("HIPSHIP_CONTAINER_ENGINE", "no-such-engine")
    cached_sdks(cache, "mine")[0].remove(cache)
    assert not list(cache.root.glob("images/*"))


def test_an_engine_that_fails_says_why(tmp_path):
    with pytest.raises(SdkUnavailableError, match="could not pull a: Error: denied"):
        stand_in_engine(tmp_path, "echo Error: denied; false").pull("a")
    with pytest.raises(MachineError, match="Cannot connect"):
        Engine(("sh", "-c", "echo Cannot connect to the daemon; false")).inspect("a")


def test_an_images_pip_gets_a_directory_of_wheels_but_not_the_machines_usr(
    cached_image, cache, tmp_path, monkeypatch
):
    make_tree(tmp_path, "wheels/a.whl", "index/simple/index.html")
    monkeypatch.setenv("PIP_FIND_LINKS", f"{tmp_path}/wheels /usr /tmp/")
    arguments = [f"--index-url={tmp_path.as_uri()}/index/simple/"]
    printed = cached_image.find(cache).pip_download(tmp_path / "out", arguments, {}).stdout
    mounted = set(re.findall(r"target=([^,\n]+)", printed))
    assert {f"{tmp_path}/index", f"{tmp_path}/wheels"} <= mounted
    assert not {"/usr", "/tmp", "/tmp/"} & mounted


def test_the_paths_in_an_images_scan_cannot_leave_its_directory(tmp_path):
    scan = ImageScan({"/../../up": "x"}, {"/opt/rocm": "/../opt/rocm-7.2"}, [], {})
    scan.write_to(tmp_path / "files")
    assert (tmp_path / "files/up").read_text() == "x"
    assert (tmp_path / "files/opt/rocm").readlink() == Path("rocm-7.2")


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
