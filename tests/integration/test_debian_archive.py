"""The real apt against an archive whose suites, signatures and files the tests control."""

import os
import re
import shutil
from functools import partial

import pytest

from hipship.config.sdks import SdkSpec, builtin_sdks, snapshot_time
from hipship.sdk.provider import get_provider
from hipship.sdk.providers.debian import debian_mirror
from hipship.util.cache import Cache
from hipship.util.downloads import DownloadStore
from support.archive import Server, Signer, base_packages, rocm_packages, write_suite
from support.in_process import InProcess


@pytest.fixture(scope="module")
def new_signer(tmp_path_factory):
    signers = []
    yield lambda: signers.append(Signer(tmp_path_factory.mktemp("gpg"))) or signers[-1]
    for signer in signers:
        signer.close()


@pytest.fixture(scope="module")
def signer(new_signer):
    return new_signer()


class Debian:
    def __init__(self, directory, server, signer):
        self.directory, self.server, self.signer = directory, server, signer
        self.cache = Cache(directory.parent / "the cache")

    def publish(self, suite, version, *, changes=None, archive="mirror", signer=None, **options):
        packages = base_packages() | rocm_packages(version) | (changes or {})
        write_suite(self.directory / archive, signer or self.signer, suite, packages, **options)

    def find(self, rocm, *packages):
        return self.resolve(SdkSpec(rocm=rocm, packages=list(packages)))

    def resolve(self, spec):
        return get_provider("debian").resolve(self.cache, "mine", spec, [])

    def failed_install(self, name, *, expect):
        """Return what `sdk install` prints when it fails."""
        hipship = InProcess(self.cache.root, self.directory)
        return hipship("sdk", "install", name, "--json", expect=expect).stderr

    def download(self, lock):
        transport = partial(get_provider("debian").download, lock)
        DownloadStore(self.cache).fetch("download", lock.packages, transport)
        return {file.name for file in self.cache.root.glob("downloads/*") if file.is_file()}


@pytest.fixture
def debian(tmp_path, signer, monkeypatch):
    with Server(tmp_path / "served") as server:
        monkeypatch.setenv("HIPSHIP_DEBIAN_MIRROR", f"{server.url}/mirror")
        monkeypatch.setenv("HIPSHIP_DEBIAN_KEYRING", str(signer.keyring))
        monkeypatch.delenv("HIPSHIP_DEBIAN_SNAPSHOT", raising=False)
        monkeypatch.setenv("HIPSHIP_DEBIAN_SNAPSHOT_SERVICE", f"{server.url}/service")
        monkeypatch.setattr("hipship.util.downloads._PAUSES", (0.0, 0.001))
        debian_mirror.cache_clear()
        yield Debian(tmp_path / "served", server, signer)
        debian_mirror.cache_clear()


def versions(lock):
    return {package.name: package.version for package in lock.packages}


@pytest.mark.parametrize("suite", ["oldstable", "stable", "testing", "unstable"])
def test_a_version_is_found_in_whichever_suite_has_it(debian, suite):
    for other in ("oldstable", "stable", "testing", "unstable"):
        debian.publish(other, "7.1.3-1" if other == suite else "7.10.0-1")
    lock = debian.find("7.1")
    assert lock.suites == [suite]
    assert (versions(lock)["hipcc"], versions(lock)["dpkg"]) == ("7.1.3-1", "1")


def test_only_rocm_comes_from_experimental(debian):
    debian.publish("unstable", "6.4.3-1")
    debian.publish("experimental", "7.2.4-1~exp1", changes={"cmake": ("2", "")})
    lock = debian.find("7.2", "librocblas-dev")
    assert lock.suites == ["unstable", "experimental"]
    assert (versions(lock)["librocblas-dev"], versions(lock)["cmake"]) == ("7.2.4-1~exp1", "1")


def test_a_suite_that_lacks_a_package_or_mixes_runtimes_is_skipped(debian):
    debian.publish("stable", "6.4.1-1")
    mixed = {"libhipblaslt-dev": ("1", "Depends: libamdhip64-7\n"), "libamdhip64-7": ("7.0.0", "")}
    debian.publish("testing", "6.4.2-1", changes=mixed)
    debian.publish("unstable", "6.4.3-1", changes={"libhipblaslt-dev": ("2", "")})
    assert debian.find("6.4", "libhipblaslt-dev").suites == ["unstable"]


def test_a_version_that_is_nowhere_says_what_debian_has(debian):
    debian.publish("stable", "5.7.1-6")
    debian.publish("unstable", "7.2.4-1")
    refusal = debian.failed_install("6.4", expect=3)
    assert "found no ROCm 6.4" in refusal
    assert "Debian has now: 5.7.1 in stable, 7.2.4 in unstable." in refusal


@pytest.mark.parametrize(
    ("packages", "cause"),
    [
        (["aa", "bb", "cc"], "SDK 5.7: cc conflicts with aa: apt says: .*(liba|libxc)"),
        (["aa", "dd", "bb"], "SDK 5.7: dd can't be installed: apt says: dd : Depends: gone"),
        (["bb", "hipbals"], "hipbals can't be installed: .*; did you mean 'hipblas'"),
        (["bb", "ee"], "ee can't be installed: it would bring libamdhip64-7 7.0.0"),
        (["lib.c"], "lib.c can't be installed: apt says: Unable to locate"),
    ],
)
def test_the_package_at_fault_is_named(debian, packages, cause):
    fields = {"aa": "Depends: liba\n", "cc": "Depends: libxc\n", "libxc": "Conflicts: liba\n"}
    fields |= {"bb": "", "liba": "", "dd": "Depends: gone\n", "ee": "Depends: libamdhip64-7\n"}
    changes = {name: ("1", text) for name, text in fields.items()}
    debian.publish("stable", "5.7.1-6", changes=changes | {"libamdhip64-7": ("7.0.0", "")})
    (debian.directory / "hipship.toml").write_text(
        f'package.name = "x"\nmatrix.archs = "gfx90a"\nbuild.packages = {packages}\n'
    )
    assert re.search(cause, debian.failed_install("5.7", expect=3))
    assert not [path for path in debian.server.requests if path.endswith(".deb")]


@pytest.mark.parametrize(
    ("name", "suites"),
    [
        ("debian-sid", ["sid"]),
        ("debian-14", ["forky"]),
        ("ubuntu-26.04", ["resolute", "resolute-updates"]),
        ("ubuntu-stonking", ["stonking", "stonking-updates"]),
    ],
)
def test_a_named_distro_has_its_own_rocm_from_its_own_archive(debian, monkeypatch, name, suites):
    monkeypatch.setenv("HIPSHIP_UBUNTU_MIRROR", f"{debian.server.url}/ubuntu")
    monkeypatch.setenv("HIPSHIP_UBUNTU_KEYRING", str(debian.signer.keyring))
    libraries = dict.fromkeys(["libhipblaslt-dev", "libhipblas-common-dev"], ("1", ""))
    own, other = ("ubuntu", "mirror") if "ubuntu" in name else ("mirror", "ubuntu")
    debian.publish(suites[0], "7.1.0-1", changes=libraries, archive=own)
    debian.publish(suites[0], "7.2.0-1", changes=libraries, archive=other)
    lock = debian.resolve(builtin_sdks()[name])
    assert (lock.suites, lock.spec.rocm, versions(lock)["hipcc"]) == (suites, "7.1", "7.1.0-1")
    assert debian.download(lock) == {package.sha256 for package in lock.packages}


def test_a_named_distro_never_takes_another_suites_rocm(debian):
    debian.publish("stable", "5.7.1-6")
    assert "index of trixie can't be read" in debian.failed_install("debian-13", expect=3)
    write_suite(debian.directory / "mirror", debian.signer, "forky", base_packages())
    assert "debian-14 has no ROCm" in debian.failed_install("debian-14", expect=3)


def test_the_snapshot_has_what_the_mirror_has_dropped(debian, monkeypatch):
    debian.publish("testing", "7.2.4-1")
    debian.publish("testing", "6.4.3-5", archive="snapshot")
    monkeypatch.setenv("HIPSHIP_DEBIAN_SNAPSHOT", f"{debian.server.url}/snapshot/")
    assert versions(debian.find("7.2"))["hipcc"] == "7.2.4-1"
    assert not [path for path in debian.server.requests if "snapshot" in path]
    lock = debian.find("6.4")
    assert debian.download(lock) == {package.sha256 for package in lock.packages}


@pytest.mark.parametrize(("dated", "source"), [("6.4.3-5", "snapshot"), ("6.4.3-4", "mirror")])
def test_once_its_rocm_has_left_a_suite_only_a_root_of_the_snapshots_age_takes_layers_from_it(
    debian, monkeypatch, dated, source
):
    debian.publish("testing", "6.4.3-5", archive="earlier")
    debian.publish("testing", dated, archive="snapshot")
    debian.publish("testing", "7.2.4-1")
    monkeypatch.setenv("HIPSHIP_DEBIAN_SNAPSHOT", f"{debian.server.url}/earlier")
    lock = debian.find("6.4")
    monkeypatch.setenv("HIPSHIP_DEBIAN_SNAPSHOT", f"{debian.server.url}/snapshot")
    with get_provider("debian").open_archive(debian.cache, lock) as archive:
        assert [repository.url for repository in archive.repositories] == [
            f"{debian.server.url}/{source}"
        ]


@pytest.fixture
def host_apt(tmp_path, monkeypatch):
    """The directory that stands for the host's /etc/apt. Unlike some hosts, it checks dates."""
    directory = tmp_path / "host apt"
    for name in ("apt.conf.d", "sources.list.d"):
        (directory / name).mkdir(parents=True)
    (directory / "main.conf").write_text(f'Dir::Etc "{directory}";\n')
    monkeypatch.setenv("APT_CONFIG", str(directory / "main.conf"))
    return directory


@pytest.mark.parametrize(
    "spec",
    [spec for spec in builtin_sdks().values() if spec.provider == "debian" and not spec.distro],
)
def test_a_built_in_sdk_that_left_debian_comes_from_its_expired_snapshot(debian, host_apt, spec):
    debian.publish("testing", "9.0.0-1")
    debian.publish(
        "testing",
        f"{spec.rocm}.1-1",
        changes=dict.fromkeys(["libhipblaslt-dev", "libhipblas-common-dev"], ("1", "")),
        archive=f"service/archive/debian/{snapshot_time(spec.rocm)}",
        is_expired=True,
    )
    lock = debian.find(spec.rocm, *spec.packages)
    assert versions(lock)["hipcc"] == f"{spec.rocm}.1-1"
    assert debian.download(lock) == {package.sha256 for package in lock.packages}


def test_an_expired_mirror_is_refused_and_no_reason_to_ask_the_snapshot(debian, host_apt):
    debian.publish("stable", "5.7.1-6", is_expired=True)
    assert "is expired" in debian.failed_install("5.7", expect=3)
    assert not [path for path in debian.server.requests if "service" in path]


def test_root_finds_a_mirror_on_a_host_with_no_debian_source(host_apt, tmp_path, monkeypatch):
    # The check that mmdebstrap has had since 1.4.1, for hosts that have an older one.
    (tmp_path / "mmdebstrap").write_text(
        "#!/bin/sh\n"
        'case "$*" in *check/chrootless*) ;; *chrootless*) exit 25 ;; esac\n'
        f'exec {shutil.which("mmdebstrap")} "$@"\n'
    )
    (tmp_path / "mmdebstrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("HIPSHIP_DEBIAN_MIRROR", raising=False)
    debian_mirror.cache_clear()
    assert debian_mirror().endswith("/debian")
    debian_mirror.cache_clear()


def test_an_index_with_an_unknown_signature_is_refused(debian, new_signer):
    debian.publish("stable", "5.7.1-6", signer=new_signer())
    assert re.search("not signed|signature", debian.failed_install("5.7", expect=3))


def test_a_package_with_other_bytes_is_refused(debian):
    debian.publish("stable", "5.7.1-6")
    served = debian.directory / "mirror/pool/main/hipcc_5.7.1-6_amd64.deb"
    served.write_bytes(served.read_bytes().replace(b"hipcc", b"other"))
    refusal = debian.failed_install("5.7", expect=1)
    assert re.search(r"hipcc_5.7.1-6_amd64.deb .* Hash Sum mismatch", refusal)
    assert not list(debian.cache.root.glob("downloads/partial/*"))


def test_after_a_cut_download_the_next_run_takes_only_what_is_missing(debian):
    debian.publish("stable", "5.7.1-6")
    lock = debian.find("5.7", "librocblas-dev")
    debian.server.cut = lambda path: "/dpkg_" in path
    assert "download of dpkg_1_amd64.deb failed" in debian.failed_install("5.7", expect=1)
    kept = {file.name for file in debian.cache.root.glob("downloads/*")}
    missing = sorted(f"/mirror/{deb.path}" for deb in lock.packages if deb.sha256 not in kept)
    assert "/mirror/pool/main/dpkg_1_amd64.deb" in missing
    assert len(missing) < len(lock.packages)

    debian.server.cut, debian.server.requests[:] = (lambda path: False), []
    assert debian.download(lock) == {package.sha256 for package in lock.packages}
    assert sorted(debian.server.requests) == missing


def test_an_sdk_that_cannot_be_found_does_not_stop_the_others(hipship, debian):
    debian.publish("stable", "5.7.1-6")
    with (hipship.cwd / "pyproject.toml").open("a") as recipe:
        recipe.write('[tool.hipship.sdk.future]\nrocm = "9.9"\n')
    result = hipship("build", "--rocm", "future,5.7", "--json", expect=1)
    assert [cell["status"] for cell in result.json["cells"]] == ["failed", "built"]
    assert "Debian has now: 5.7.1 in stable." in result.stderr
