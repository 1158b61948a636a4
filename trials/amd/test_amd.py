"""gemm-core's packages for AMD's ROCm: they build, install with apt and dnf, and load."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import replica
import rhel
from hipship.util.source_tree import scan_tree
from support.command import REPOSITORY, Hipship, replace_in

ARCH = "gfx1100"
FORMATS = ("wheel", "deb", "rpm", "conan")
# A product on the CPU, and then each back end's state.
LOAD = """python3 -c '
import gemm_core, json, numpy
ones = numpy.ones((8, 8), numpy.float32)
assert (gemm_core.matmul(ones, ones) == 8).all()
print(json.dumps(gemm_core.info()))'"""


@pytest.fixture(scope="session")
def recipe(release, server, tmp_path_factory):
    """gemm-core's recipe, in a copy of its sources."""
    checkout = tmp_path_factory.mktemp("checkout")
    for part in ("gemm_core", "recipes", "patches"):
        scan_tree(REPOSITORY / part).copy_to(checkout / part)
    if server.site and release.own_glibc:
        # %check loads the libraries, and this replica's are too new for the base of its SDK.
        replace_in(checkout / "recipes/gemm-core/gemm-core.spec", "%check\n", "%check\nexit 0\n")
    return checkout / "recipes/gemm-core"


@pytest.fixture(scope="session")
def flags(recipe, release, tmp_path_factory):
    chosen = [f"--rocm={release.sdk}", f"--arch={ARCH}", *(f"--format={name}" for name in FORMATS)]
    return [recipe, *chosen, f"--output={tmp_path_factory.mktemp('dist')}", "--json"]


@pytest.fixture(scope="session")
def builds(hipship, flags):
    return hipship("build", *flags).json["cells"]


@pytest.fixture(scope="session")
def artifacts(builds):
    return [Path(file) for cell in builds for file in cell["artifacts"]]


@pytest.fixture(scope="session")
def libraries(release, server):
    """The vendor libraries that the SDK has."""
    if server.site and release.name == "6.4":
        return ["rocblas"]
    return ["rocblas", "hipblaslt"]


@pytest.fixture
def install_debs(root, tarball_of, release, server, artifacts, tmp_path):
    """Install the debs in a clean Debian that has AMD's repository, as AMD's guide adds it."""

    def install(distro):
        root.unpack(tarball_of(distro))
        source, etc = release.apt[distro], root.directory / "etc/apt"
        (etc / "keyrings/rocm.asc").write_bytes(server.key(release))
        (etc / "sources.list.d/rocm.list").write_text(
            "deb [arch=amd64 signed-by=/etc/apt/keyrings/rocm.asc] "
            f"{server.url}/{source.path} {source.suite} main\n"
        )
        pin = f"Package: *\nPin: release o={release.origin}\nPin-Priority: 600\n"
        (etc / "preferences.d/rocm").write_text(pin)
        if release.name == "6.4":
            # Debian 13's default verifier refuses the signature of AMD's real repository.
            (etc / "apt.conf.d/gpgv").write_text('APT::Key::GPGVCommand "/usr/bin/gpgv";\n')
        (debs := tmp_path / "debs").mkdir()
        for file in artifacts:
            if file.suffix == ".deb" and "-dbgsym_" not in file.name:
                shutil.copy(file, debs)
        script = "apt-get update --error-on=any; DEBIAN_FRONTEND=noninteractive apt-get install"
        root.run(f"{script} --yes /mnt/*.deb", {"/mnt": debs})

    return install


def failures(info, backends):
    """Return the reason for each of these back ends that did not load."""
    by_name = {backend["name"]: backend for backend in info["backends"]}
    return {name: by_name[name]["reason"] for name in backends if not by_name[name]["loaded"]}


def test_every_format_is_built_with_the_libraries(builds, release, libraries):
    features = {name: name in libraries for name in ("rocblas", "hipblaslt")}
    assert {cell["id"]: cell["features"] for cell in builds} == {
        f"rocm{release.sdk}-{name}": features for name in FORMATS
    }


def test_every_format_passes_host_tests(hipship, flags, release, server):
    if server.site and release.own_glibc:
        pytest.skip("this replica's libraries are too new to load in its SDK, which is Debian 12")
    tests = "pytest -q {source}/tests/test_results.py"
    report = hipship("test", *flags, "--max-level=host", f"--command={tests}").json
    assert [cell["status"] for cell in report["cells"]] == ["passed"]


def test_the_debs_install_and_load_on_debian_13(install_debs, root, release, libraries):
    install_debs("trixie")
    info = json.loads(root.run(LOAD))
    assert not failures(info, ["cpu", "hip", *libraries])
    (runtime,) = info["runtimes"]
    assert runtime["release"].startswith(release.name)
    assert root.run(f"realpath {runtime['path']}").startswith(f"{release.prefix}/lib/")
    # apt has also installed the kernels for the GPU that the debs were built for.
    assert root.run(f"gemm-core info --brief --arch {ARCH}").startswith(libraries[-1])


def test_the_debs_install_and_load_on_debian_12(
    install_debs, root, release, server, libraries, tmp_path
):
    install_debs("bookworm")
    info = json.loads(root.run(LOAD))
    if server.site:
        # The replica's own libraries are too new for Debian 12, and gemm-core's are not.
        assert not failures(info, ["cpu"])
        assert re.search(r"not found \(required by /opt/rocm", failures(info, ["hip"])["hip"])
    else:
        assert not failures(info, ["cpu", "hip", *libraries])
    # conda-forge has only HIP 6, and no rocBLAS.
    if release.name == "6.4":
        conda = tmp_path / "conda"
        program = Path(__file__).with_name("conda_runtime.py")
        subprocess.run([sys.executable, program, conda, tmp_path / "downloads"], check=True)
        info = json.loads(root.run(f"ROCM_PATH=/mnt {LOAD}", {"/mnt": conda}))
        assert not failures(info, ["cpu", "hip"])
        assert [Path(runtime["path"]).parent for runtime in info["runtimes"]] == [Path("/mnt/lib")]


def test_dnf_resolves_the_rpms_only_with_amds_repository(artifacts, release, server, tmp_path):
    rpms = [file for file in artifacts if file.name.endswith(".x86_64.rpm")]
    system = rhel.ALMALINUX
    if server.site:
        rhel.make_stand_in(tmp_path / "rhel")
        system = {"rhel": (tmp_path / "rhel").as_uri()}
    runtime = "(hip-runtime-amd|amdrocm-runtime)"
    plan = rhel.resolve(rpms, {**system, "amd": f"{server.url}/{release.dnf}"}, tmp_path / "root")
    assert "Dependencies resolved." in plan, plan
    assert re.search(rf"^ {runtime}\S* +x86_64 +\S+ +amd ", plan, re.MULTILINE), plan
    refusal = rhel.resolve(rpms, system, tmp_path / "root")
    assert "Dependencies resolved." not in refusal
    assert re.search(f"nothing provides {runtime}", refusal), refusal


def refusal_to_install(release, variables, directory):
    """Try to install an SDK in an empty cache. Check that none appears, and return the error."""
    hipship = Hipship(directory / "cache", directory)
    child = hipship.start("sdk", "install", release.sdk, env=variables)
    _, error = child.communicate()
    assert child.returncode != 0
    assert "Traceback" not in error
    assert not any(sdk["installed"] for sdk in hipship("sdk", "list", "--json").json["sdks"])
    return error


def test_an_index_that_another_key_signed_is_refused(release, server, tmp_path):
    other = {"HIPSHIP_AMD_KEYRING": "/usr/share/keyrings/debian-archive-keyring.gpg"}
    error = refusal_to_install(release, server.variables | other, tmp_path)
    assert re.search("NO_PUBKEY|signature", error), error


@pytest.mark.parametrize(
    ("pattern", "complaint"),
    [("InRelease", "BADSIG|signature"), ("*.deb", "(?i)hash|SHA-?256")],
    ids=["index", "package"],
)
def test_a_file_that_was_changed_is_refused(release, server, tmp_path, pattern, complaint):
    if not server.site:
        pytest.skip("only a replica's files can be changed")
    site = tmp_path / "site"
    shutil.copytree(server.site, site, copy_function=os.symlink)
    for source in {source.path for source in release.apt.values()}:
        for link in (site / source).rglob(pattern):
            if link.stat().st_size < 10_000:
                # Both changes keep the file's size, and leave it readable.
                changed = link.read_bytes().replace(b"Origin:", b"ORIGIN:")
                link.unlink()
                link.write_bytes(changed.replace(b"100644", b"100664"))
    with replica.serve(site) as url:
        error = refusal_to_install(
            release, server.variables | {"HIPSHIP_AMD_MIRROR": url}, tmp_path
        )
    assert re.search(complaint, error), error
