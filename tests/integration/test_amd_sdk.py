"""The `amd` provider, with the real apt and gpg, against tiny repositories laid out as AMD's."""

import codecs
import json
import subprocess
from functools import partial

import pytest

from hipship.config.loader import load_recipe
from hipship.config.sdks import builtin_sdks
from hipship.sdk.provider import SdkRequest
from hipship.sdk.providers import debian
from hipship.sdk.providers.amd import releases
from hipship.sdk.root.provider import BASE_TOOLS, RootRecord
from hipship.sdk.vendor import Dependency
from hipship.util.cache import Cache
from hipship.util.downloads import DownloadStore
from hipship.util.errors import StepFailedError
from support.archive import Server, Signer, write_suite
from support.in_process import InProcess

CORE = "rocm/core/packages/debian13"
KEY_FILES = ("rocm/rocm.gpg.key", "rocm/packages/gpg/rocm.gpg", "rocm/gpg/packages.gpg")
HASH = f"sha256:{'1' * 64}"
IMAGE = {"reference": "rocm/dev-ubuntu-24.04:7.2-complete", "digest": HASH, "id": HASH}


def debian_packages(*compilers):
    """Return a Debian base, whose ROCm packages have higher versions than AMD's."""
    names = [*BASE_TOOLS, *(f"libstdc++-{gcc}-dev" for gcc in compilers)]
    return {
        **dict.fromkeys(names, ("1", "")),
        "dpkg": ("1", "Essential: yes\n"),
        "libamdhip64-5": ("99", ""),
        "hipcc": ("99", "Depends: libamdhip64-5\n"),
        "rocminfo": ("99", ""),
        "libucx0": ("1", "Depends: libamdhip64-5\n"),
    }


def classic_packages(release, compilers):
    libstdcxx = " | ".join(f"libstdc++-{gcc}-dev" for gcc in compilers)
    graph = {
        "rocm-core": "dpkg",
        "rocm-llvm": f"rocm-core, {libstdcxx}",
        "hip-runtime-amd": "rocminfo",
        "hip-dev": "hip-runtime-amd, rocm-llvm",
    }
    others = ["hipcc", "rocminfo", "rocm-device-libs", "rocblas-dev", "hipblaslt-dev"]
    others += ["rocfft-dev", "hipblas-dev", "hipblas-common-dev"]
    graph |= dict.fromkeys(others, "rocm-core")
    return {name: (f"{release}.60000-1~22.04", f"Depends: {on}\n") for name, on in graph.items()}


def amdrocm_packages(release, families=()):
    """Return a multi-arch release's packages, or with `families` those of a per-family one."""
    rocm = release.rpartition(".")[0]
    graph = {"runtime{v}": "dpkg", "runtime-dev{v}": "amdrocm-runtime{v}"}
    for family in families:
        graph[f"blas{{v}}-{family}"] = "amdrocm-runtime{v}"
        graph[f"blas-dev{{v}}-{family}"] = f"amdrocm-blas{{v}}-{family}"
        graph[f"hipblas-common-dev{{v}}-{family}"] = "dpkg"
    if not families:
        graph |= {"hipblas-common-dev{v}": "dpkg", "emulation{v}": "amdrocm-runtime{v}"}
        for library in ("blas", "fft", "rand"):
            host = f"{library}{{v}}" if rocm == "7.13" else f"{library}-host{{v}}"
            graph[host] = "amdrocm-runtime{v}"
            for name in ("-dev{v}", "{v}-gfx942", "{v}-gfx1100", "{v}-gfx1101"):
                graph[library + name] = f"amdrocm-{host}"
    return {
        f"amdrocm-{name.format(v=rocm)}={release}": (
            f"{release}-4",
            f"Depends: {on.format(v=rocm)}\n",
        )
        for name, on in graph.items()
    }


@pytest.fixture(scope="module")
def signers(tmp_path_factory):
    made = {name: Signer(tmp_path_factory.mktemp("gpg")) for name in ("amd", "debian", "stranger")}
    yield made
    for signer in made.values():
        signer.close()


def armoured_key_of(signer):
    return subprocess.check_output(["gpg", "--homedir", signer.keyring.parent, "-a", "--export"])


def fingerprint_of(signer):
    listing = subprocess.check_output(
        ["gpg", "--homedir", signer.keyring.parent, "--with-colons", "--fingerprint"], text=True
    )
    return next(line.split(":")[9] for line in listing.splitlines() if line.startswith("fpr"))


class Servers:
    """AMD's repositories under /amd and Debian's under /debian, and a project that uses them."""

    def __init__(self, directory, server, signers):
        self.served, self.server, self.signers = directory / "served", server, signers
        self.cache, self.recipe = Cache(directory / "the cache"), directory / "hipship.toml"
        self.write_recipe("")
        self.serve_keys("amd")

    def write_recipe(self, text, archs="gfx942"):
        self.recipe.write_text(f'package.name = "x"\nmatrix.archs = "{archs}"\n{text}\n')

    def serve_keys(self, *owners):
        for path in KEY_FILES:
            file = self.served / "amd" / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(b"".join(self.signers[name].keyring.read_bytes() for name in owners))

    def publish(self, path, suite, packages, *, base="trixie", by="amd", base_by="debian"):
        write_suite(self.served / "amd" / path, self.signers[by], suite, packages)
        compilers = {"bookworm": (11, 12), "trixie": (12, 14)}[base]
        own = debian_packages(*compilers)
        write_suite(self.served / "debian", self.signers[base_by], base, own)

    def request(self, name):
        return SdkRequest.of(load_recipe(self.recipe), name)

    def resolve(self, name):
        request = self.request(name)
        return request.provider.resolve(self.cache, name, request.spec, request.extras)

    def download(self, name, lock):
        transport = partial(self.request(name).provider.download, lock)
        DownloadStore(self.cache).fetch("download", lock.packages, transport)

    def refusal(self, name, *, expect=3):
        """Return what `sdk install` prints when it fails."""
        hipship = InProcess(self.cache.root, self.recipe.parent)
        return " ".join(hipship("sdk", "install", name, expect=expect).stderr.split())


@pytest.fixture
def amd(tmp_path, signers, monkeypatch):
    """The servers. The key that signs AMD's indexes stands in for the pinned one."""
    key = partial(releases.SigningKey, fingerprint=fingerprint_of(signers["amd"]))
    monkeypatch.setattr(releases, "SigningKey", lambda url, fingerprint: key(url))
    monkeypatch.setattr("hipship.util.downloads._PAUSES", (0.0,))
    with Server(tmp_path / "served") as server:
        monkeypatch.setenv("HIPSHIP_AMD_MIRROR", f"{server.url}/amd")
        monkeypatch.delenv("HIPSHIP_AMD_KEYRING", raising=False)
        monkeypatch.setenv("HIPSHIP_DEBIAN_MIRROR", f"{server.url}/debian")
        monkeypatch.setenv("HIPSHIP_DEBIAN_KEYRING", str(signers["debian"].keyring))
        debian.debian_mirror.cache_clear()
        yield Servers(tmp_path, server, signers)
        debian.debian_mirror.cache_clear()


def from_amd(packages):
    return {package.name: package.version for package in packages if package.repository}


@pytest.mark.parametrize(
    ("name", "release", "directory", "suite", "base", "compilers"),
    [
        ("amd-6.0", "6.0.3", "6.0.3", "jammy", "bookworm", [11]),
        ("amd-6.4.0", "6.4.0", "6.4", "jammy", "bookworm", [11]),
        ("amd-7.0", "7.0.3", "7.0.3", "jammy", "bookworm", [11]),
        ("amd-7.2", "7.2.4", "7.2.4", "noble", "trixie", [11, 12, 14]),
    ],
)
def test_a_classic_release_has_a_repository_of_its_own(
    amd, name, release, directory, suite, base, compilers
):
    amd.publish(f"rocm/apt/{directory}", suite, classic_packages(release, compilers), base=base)
    lock = amd.resolve(name)
    common = "hipblas-dev" if name == "amd-6.0" else "hipblas-common-dev"
    assert set(from_amd(lock.packages)) == {
        *("rocm-core", "rocm-llvm", "rocm-device-libs", "hipcc", "rocminfo", "hip-runtime-amd"),
        *("hip-dev", "rocblas-dev", "hipblaslt-dev", common),
    }
    of_gcc = {name for name in lock.names if name.startswith("libstdc++")}
    assert of_gcc == {f"libstdc++-{gcc}-dev" for gcc in ([14] if base == "trixie" else [11, 12])}
    assert "/amd/rocm/rocm.gpg.key" in amd.server.requests
    amd.download(name, lock)


@pytest.mark.parametrize(
    ("rocm", "path", "key", "library"),
    [
        ("7.13", "rocm/packages-multi-arch/debian13", KEY_FILES[1], "blas7.13"),
        ("7.14", "rocm/packages-multi-arch/debian13", KEY_FILES[1], "blas-host7.14"),
        ("10.1", CORE, KEY_FILES[2], "blas-host10.1"),
        # No table of hipship's has this one.
        ("11.3", CORE, KEY_FILES[2], "blas-host11.3"),
    ],
)
def test_a_multi_arch_release_brings_no_gpus_packages(amd, rocm, path, key, library):
    amd.publish(path, "stable", amdrocm_packages(f"{rocm}.0") | amdrocm_packages(f"{rocm}0.0"))
    lock = amd.resolve(f"amd-{rocm}")
    parts = ("runtime", "runtime-dev", "blas-dev", "hipblas-common-dev")
    expected = [f"amdrocm-{library}", *(f"amdrocm-{part}{rocm}" for part in parts)]
    assert set(from_amd(lock.packages)) == set(expected)
    assert f"/amd/{key}" in amd.server.requests
    amd.download(f"amd-{rocm}", lock)


def test_tests_get_only_their_gpus_kernels_of_the_installed_libraries_and_release(amd):
    amd.publish(CORE, "stable", amdrocm_packages("10.0.0") | amdrocm_packages("10.0.1"))
    amd.write_recipe('[build]\npackages = ["rocfft"]')
    provider, lock = amd.request("amd-10.0.0").provider, amd.resolve("amd-10.0.0")
    with provider.open_archive(amd.cache, lock) as archive:
        packages = archive.solve(archive.offered(provider.kernel_packages(lock, ["gfx1100"])))
    added = from_amd(package for package in packages if package not in lock.packages)
    names = ("amdrocm-blas10.0-gfx1100", "amdrocm-fft10.0-gfx1100", "amdrocm-emulation10.0")
    assert added == dict.fromkeys(names, "10.0.0-4")
    assert set(from_amd(amd.resolve("amd-10.0").packages).values()) == {"10.0.1-4"}


@pytest.mark.parametrize(("key", "family"), [("", "gfx110x"), ('family = "gfx90a"', "gfx90a")])
def test_a_per_family_release_installs_the_matrixs_family_or_a_chosen_one(amd, key, family):
    packages = amdrocm_packages("7.12.0", ["gfx90a", "gfx94x", "gfx110x"])
    amd.publish("rocm/packages/debian13", "stable", packages)
    amd.write_recipe(
        f'[sdk.x]\nprovider = "amd"\nrocm = "7.12"\npackages = "rocblas"\n{key}',
        archs="gfx1010 gfx1101 gfx942",
    )
    names = from_amd(amd.resolve("x").packages)
    assert {name.rpartition("-")[2] for name in names if "gfx" in name} == {family}
    assert f"amdrocm-blas7.12-{family}" in names


def test_a_recipe_defines_an_sdk_of_one_patch_release(amd):
    amd.publish("rocm/apt/7.1", "noble", classic_packages("7.1.0", [14]))
    amd.write_recipe('[sdk.x]\nprovider = "amd"\nrocm = "7.1.0"\npackages = ["rocfft"]')
    lock = amd.resolve("x")
    assert (lock.spec.rocm, lock.names & {"rocfft-dev", "rocblas-dev"}) == ("7.1", {"rocfft-dev"})


@pytest.mark.parametrize("name", ["amd-10.2", "amd-10.0.7"])
def test_a_missing_release_is_reported_with_those_that_exist(amd, name):
    amd.publish(CORE, "stable", amdrocm_packages("10.0.0") | amdrocm_packages("10.1.0"))
    error = amd.refusal(name)
    assert f"found no ROCm {name.removeprefix('amd-')} in" in error
    assert "It has: 10.0.0, 10.1.0." in error


@pytest.mark.parametrize(
    ("table", "error"),
    [
        ('provider = "amd"\nrocm = "5.7"', "the amd provider has ROCm 6.0 and later, not 5.7"),
        ('provider = "amd"\nrocm = "7.12"\nfamily = "gfx94"', "did you mean 'gfx94x'?"),
        ('provider = "amd"\nrocm = "10.0"\nfamily = "gfx94x"', "has no packages by GPU family"),
        ('provider = "amd"\nrocm = "7.2"\nrelease = "7.1.1"', "7.1.1 is no release of ROCm 7.2"),
        ('provider = "amd"', "requires the key rocm"),
        ('rocm = "7.2.4"', "a version of the form 7.2"),
    ],
)
def test_a_mistake_in_an_sdks_table_is_named(amd, table, error):
    amd.write_recipe(f"[sdk.x]\n{table}")
    assert error in amd.refusal("x", expect=2)
    assert amd.server.requests == []


@pytest.mark.parametrize("package", ["libucx0", "libamdhip64-5"])
def test_debians_own_rocm_never_gets_in(amd, package):
    amd.publish(CORE, "stable", amdrocm_packages("10.0.0"))
    amd.write_recipe(f'[build]\npackages = ["{package}"]')
    assert f"{package} can't be installed" in amd.refusal("amd-10.0")


def test_a_key_with_another_fingerprint_is_refused(amd):
    amd.serve_keys("stranger")
    amd.publish(CORE, "stable", amdrocm_packages("10.0.0"), by="stranger")
    error = amd.refusal("amd-10.0")
    assert f"the server's file has {fingerprint_of(amd.signers['stranger'])}" in error
    assert not any("dists" in path for path in amd.server.requests)


@pytest.mark.parametrize(
    ("by", "base_by", "error"),
    [
        ("stranger", "debian", "found no ROCm 10.0"),
        ("debian", "debian", "found no ROCm 10.0"),
        ("amd", "amd", "the index of Debian's trixie can't be read"),
    ],
    ids=["a-second-key-in-amds-file", "debians-key-for-amd", "amds-key-for-debian"],
)
def test_an_index_is_refused_unless_its_own_key_signed_it(amd, by, base_by, error):
    amd.serve_keys("amd", "stranger")
    amd.publish(CORE, "stable", amdrocm_packages("10.0.0"), by=by, base_by=base_by)
    said = amd.refusal("amd-10.0")
    assert error in said
    assert "signature" in said


def test_an_index_that_was_changed_after_signing_is_refused(amd):
    amd.publish(CORE, "stable", amdrocm_packages("10.0.0"))
    index = amd.served / "amd" / CORE / "dists/stable/InRelease"
    index.write_text(index.read_text().replace("Components: main", "Components: main more"))
    assert "BADSIG" in amd.refusal("amd-10.0")


def test_amds_key_may_be_armoured(amd):
    amd.publish(CORE, "stable", amdrocm_packages("10.0.0"))
    (amd.served / "amd" / KEY_FILES[2]).write_bytes(armoured_key_of(amd.signers["amd"]))
    assert "amdrocm-runtime10.0" in amd.resolve("amd-10.0").names


def test_a_users_keyring_replaces_amds_key(amd, monkeypatch):
    keyring = amd.recipe.with_name("saved on Windows.asc")
    monkeypatch.setenv("HIPSHIP_AMD_KEYRING", str(keyring))
    keyring.write_text("<html>")
    assert "has no OpenPGP key" in amd.refusal("amd-10.0")
    key = armoured_key_of(amd.signers["stranger"])
    keyring.write_bytes(codecs.BOM_UTF8 + key.replace(b"\n", b"\r\n"))
    amd.publish(CORE, "stable", amdrocm_packages("10.0.0"), by="stranger")
    assert "amdrocm-runtime10.0" in amd.resolve("amd-10.0").names
    assert not any("gpg" in path for path in amd.server.requests)


def test_a_locked_package_needs_no_key_and_must_have_its_hash(amd):
    amd.publish(CORE, "stable", amdrocm_packages("10.0.0"))
    lock = amd.resolve("amd-10.0")
    package = next(package for package in lock.packages if package.repository)
    file = amd.served / "amd" / CORE / package.path
    good = file.read_bytes()
    file.write_bytes(good.upper())
    amd.server.requests.clear()
    with pytest.raises(StepFailedError, match=f"the download of {package.filename} failed"):
        amd.download("amd-10.0", lock)
    assert not DownloadStore(amd.cache).path_of(package).exists()
    file.write_bytes(good)
    amd.download("amd-10.0", lock)
    assert all(path.endswith(".deb") for path in amd.server.requests)


def test_the_pinned_fingerprints_are_those_that_the_manual_gives(pytestconfig):
    manual = (pytestconfig.rootpath / "docs/reference/amd-rocm.md").read_text().splitlines()
    for spec in builtin_sdks().values():
        if spec.provider == "amd":
            key = releases.channel_of(spec.rocm).key
            host = key.url.split("/")[2]
            assert any(f"`{host}`" in line and key.fingerprint in line for line in manual)


def installed(amd, name, libraries):
    """Return an SDK whose dpkg database says that packages have these libraries."""
    request, lock = amd.request(name), amd.resolve(name)
    directory = amd.recipe.parent / "sdk"
    record = RootRecord(name=name, lock=lock)
    sdk = request.provider.sdk_class(amd.cache, request, directory, record, directory)
    (database := sdk.root / "var/lib/dpkg/info").mkdir(parents=True)
    for package, soname in libraries.items():
        (database / f"{package}.list").write_text(f"{sdk.prefix}/lib/{soname}\n")
    return sdk


def test_a_package_for_a_classic_release_depends_on_its_minor_version(amd):
    amd.publish("rocm/apt/7.2.4", "noble", classic_packages("7.2.4", [14]))
    vendor = installed(amd, "amd-7.2", {"hip-runtime-amd": "libamdhip64.so.7"}).vendor_packages
    assert vendor.rpath == ["/opt/rocm-7.2.4/lib", "/opt/rocm/lib"]
    assert vendor.depends(["libamdhip64.so.7", "libc.so.6"], ["gfx942"]) == [
        Dependency(("hip-runtime-amd",)),
        Dependency(("rocm-core",), "7.2", "7.3"),
    ]
    assert vendor.depends(["libc.so.6"], ["gfx942"]) == []


def test_a_package_for_a_per_family_release_takes_any_of_its_gpus_families(amd):
    amd.publish("rocm/packages/debian13", "stable", amdrocm_packages("7.12.0", ["gfx94x"]))
    sdk = installed(amd, "amd-7.12", {"amdrocm-blas7.12-gfx94x": "librocblas.so.5"})
    assert sdk.vendor_packages.depends(["librocblas.so.5"], ["gfx90a:xnack+", "gfx1100"]) == [
        Dependency(("amdrocm-blas7.12-gfx90a", "amdrocm-blas7.12-gfx110x"))
    ]


def test_a_package_for_a_multi_arch_release_depends_on_what_its_libraries_load(amd):
    amd.publish(CORE, "stable", amdrocm_packages("10.0.0"))
    owners = {"amdrocm-blas-host10.0": "librocblas.so.5", "amdrocm-runtime10.0": "libamdhip64.so.7"}
    sdk = installed(amd, "amd-10.0", owners)
    (directory := sdk.installation.prefix / "lib").mkdir(parents=True)
    link = ["gcc", "-shared", "-nostdlib", "-Wl,--no-as-needed", "-xc", "/dev/null", "-xnone", "-o"]
    subprocess.run([*link, "libamdhip64.so.7"], cwd=directory, check=True)
    subprocess.run([*link, "librocblas.so.5", "libamdhip64.so.7"], cwd=directory, check=True)
    vendor, asked = sdk.vendor_packages, (["librocblas.so.5"], ["gfx942:xnack+"])
    assert vendor.depends(*asked) == [Dependency((name,)) for name in owners]
    assert vendor.kernels(*asked) == [Dependency(("amdrocm-blas10.0-gfx942",))]


def test_a_lock_keeps_amd_x_y_the_image_that_it_pinned(amd):
    assert amd.request("amd-7.2").provider.name == "amd"
    lock = {"version": 1, "sdks": {"amd-7.2": {"root": None, "image": IMAGE}}}
    amd.recipe.with_name("hipship.lock").write_text(json.dumps(lock))
    request = amd.request("amd-7.2")
    assert (request.provider.name, request.lock_mismatch) == ("image", "")
    assert request.spec.image == IMAGE["reference"]
    assert "apt-get install" in request.spec.setup
    listed = InProcess(amd.cache.root, amd.recipe.parent)("sdk", "list", "--json").json["sdks"]
    assert [sdk["provider"] for sdk in listed if sdk["name"] == "amd-7.2"] == ["image"]
    amd.write_recipe('[sdk."amd-7.2"]\nprovider = "amd"\nrocm = "7.2"')
    assert "hipship.lock is out of date" in amd.refusal("amd-7.2", expect=2)
