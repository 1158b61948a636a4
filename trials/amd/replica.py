"""Makes replicas of AMD's apt and dnf repositories from Debian's ROCm, and serves them.

Run it to serve the replicas until you interrupt it. It prints the variables that hipship needs.
"""

import argparse
import gzip
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from email.utils import formatdate
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import platformdirs

import relocate
from hipship.sdk.provider import SdkRequest
from hipship.util import settings
from hipship.util.cache import Cache
from releases import RELEASES, TABLE_FILE, Package, Release

DEFAULT_DIRECTORY = platformdirs.user_cache_path("hipship-trials") / "amd"
KEYRING = "keyring.asc"
ELFDEPS = "/usr/lib/rpm/elfdeps"


def run(*command: str | Path, cwd: Path | None = None, stdin: str = "") -> str:
    return subprocess.check_output(command, cwd=cwd, input=stdin, text=True)


def make_replicas(directory: Path, releases: Sequence[Release]) -> Path:
    """Make the replicas that are missing or out of date, and return the directory to serve."""
    site = directory / "site"
    site.mkdir(parents=True, exist_ok=True)
    sources = [TABLE_FILE, Path(__file__), Path(relocate.__file__)]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in sources)).hexdigest()
    for release in releases:
        stamp = directory / f"{release.name}.stamp"
        if not stamp.exists() or stamp.read_text() != digest:
            print(f"making the replica of ROCm {release.name}", file=sys.stderr)
            stamp.unlink(missing_ok=True)
            with tempfile.TemporaryDirectory(dir=directory) as scratch:
                _make_packages(release, _debian_root(release), Path(scratch), site)
            _sign(site)
            stamp.write_text(digest)
    return site


def _debian_root(release: Release) -> Path:
    """Install the Debian SDK whose files a replica repacks in the user's cache. Return its root."""
    sdk = SdkRequest.of(None, release.debian_sdk).install(Cache(settings.cache_directory()))
    return sdk.with_kernels(release.gpus).installation.root


def _make_packages(release: Release, debian_root: Path, scratch: Path, site: Path) -> None:
    pool = scratch / "pool/main"
    pool.mkdir(parents=True)
    rpms = {}
    for package in release.packages:
        tree = scratch / package.name
        prefix = tree / release.prefix.lstrip("/")
        relocate.stage(release, package, debian_root, prefix)
        provides = []
        if release.declares_sonames:
            provides = provides_of(relocate.elf_files(prefix))
        _make_deb(release, package, tree, provides, pool)
        shutil.rmtree(tree)
        fields = [f"Requires: {_rpm_name(name)}" for name in package.depends]
        rpms[_rpm_name(package.name)] = [*fields, *(f"Provides: {name}" for name in provides)]
    for path in {source.path for source in release.apt.values()}:
        shutil.rmtree(site / path, ignore_errors=True)
        shutil.copytree(pool, site / path / "pool/main", copy_function=os.link)
    index = run("dpkg-scanpackages", "pool", cwd=scratch).encode()
    for source in release.apt.values():
        _write_suite(site / source.path / "dists" / source.suite, release.origin, index)
    make_dnf_repository(site / release.dnf, release.rpm_version, release.rpm_release, rpms)


def provides_of(files: Sequence[Path]) -> list[str]:
    """Return the sonames and symbol versions that an RPM with these ELF files would provide."""
    return sorted(set(run(ELFDEPS, "--provides", *files).split()))


def _rpm_name(name: str) -> str:
    return re.sub(r"-dev(?=[\d.]*$)", "-devel", name)


def _make_deb(
    release: Release, package: Package, tree: Path, provides: list[str], pool: Path
) -> None:
    # dpkg takes a package with only directories for one that another has replaced.
    documents = tree / release.prefix.lstrip("/") / "share/doc" / package.name
    documents.mkdir(parents=True)
    (documents / "README").write_text("A replica of AMD's package.\n")
    size = sum(file.lstat().st_size for file in tree.rglob("*"))
    control = {
        "Package": package.name,
        "Version": release.deb_version,
        "Architecture": "amd64",
        "Maintainer": "Replica <replica@example.org>",
        "Installed-Size": str(size // 1024),
        "Depends": ", ".join([*package.system, *package.depends]),
        "Description": "replica of AMD's package, made from Debian's files",
    }
    metadata = tree / "DEBIAN"
    metadata.mkdir()
    lines = [f"{key}: {value}\n" for key, value in control.items() if value]
    (metadata / "control").write_text("".join(lines))
    if sonames := re.findall(r"^(\S+)\.so\.([\d.]+)\(\)", "\n".join(provides), re.MULTILINE):
        lines = [f"{name} {version} {package.name}\n" for name, version in sonames]
        (metadata / "shlibs").write_text("".join(lines))
    if package.alternatives:
        lines = ["#!/bin/sh -e\n"]
        for link, target in package.alternatives.items():
            name, path = link.strip("/").replace("/", "-"), Path(release.prefix, target)
            lines.append(f"update-alternatives --install {link} {name} {path} 100\n")
        (metadata / "postinst").write_text("".join(lines))
        (metadata / "postinst").chmod(0o755)
    run("dpkg-deb", "--root-owner-group", "-Zzstd", "-z1", "--build", tree, pool)


def _write_suite(suite: Path, origin: str, index: bytes) -> None:
    (suite / "main/binary-amd64").mkdir(parents=True)
    lines = [
        f"Origin: {origin}",
        f"Suite: {suite.name}",
        f"Codename: {suite.name}",
        f"Date: {formatdate(usegmt=True)}",
        "Architectures: amd64",
        "Components: main",
        "SHA256:",
    ]
    for name, contents in {"Packages": index, "Packages.gz": gzip.compress(index)}.items():
        path = f"main/binary-amd64/{name}"
        (suite / path).write_bytes(contents)
        lines.append(f" {hashlib.sha256(contents).hexdigest()} {len(contents)} {path}")
    (suite / "Release").write_text("\n".join([*lines, ""]))


def make_dnf_repository(
    directory: Path, version: str, release: str, packages: dict[str, list[str]]
) -> None:
    """Make a repository of empty RPMs, from the lines of each one's preamble, by its name."""
    lines = ["Name: replica", f"Version: {version}", f"Release: {release}", "License: MIT"]
    lines += ["Summary: Replica", "%description"]
    for name, preamble in packages.items():
        lines += [f"%package -n {name}", "Summary: Replica", *preamble]
        lines += [f"%description -n {name}", f"%files -n {name}"]
    shutil.rmtree(directory, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        spec = Path(scratch, "replica.spec")
        spec.write_text("\n".join([*lines, ""]))
        macros = [f"_topdir {scratch}", f"_dbpath {scratch}"]
        run("rpmbuild", "--quiet", "-bb", *(f"--define={macro}" for macro in macros), spec)
        shutil.copytree(Path(scratch, "RPMS/x86_64"), directory)
    run("createrepo_c", "--quiet", directory)


def _sign(site: Path) -> None:
    """Sign all apt indexes with a new key. Only its public half is kept, in the site's KEYRING."""
    with tempfile.TemporaryDirectory() as home:
        gpg = partial(run, "gpg", "--homedir", home, "--batch", "--quiet", "--passphrase", "")
        try:
            gpg("--quick-generate-key", "Replica <replica@example.org>", "rsa3072", "sign", "never")
            key = gpg("--armor", "--export")
            (site / KEYRING).write_text(key)
            for release in RELEASES.values():
                (site / release.key).parent.mkdir(parents=True, exist_ok=True)
                (site / release.key).write_text(key)
            for file in site.rglob("Release"):
                file.with_name("InRelease").write_text(gpg("--clearsign", stdin=file.read_text()))
        finally:
            run("gpgconf", "--homedir", home, "--kill", "gpg-agent")


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *arguments: object) -> None:
        pass


@contextmanager
def serve(site: Path, port: int = 0) -> Iterator[str]:
    """Serve a directory on loopback, and yield its URL."""
    handler = partial(_QuietHandler, directory=str(site))
    with ThreadingHTTPServer(("127.0.0.1", port), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--directory", type=Path, default=DEFAULT_DIRECTORY)
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--rocm", action="append", choices=RELEASES, help="default: all")
    options = parser.parse_args()
    releases = [RELEASES[name] for name in options.rocm or RELEASES]
    site = make_replicas(options.directory.resolve(), releases)
    with serve(site, options.port) as url:
        print(f"export HIPSHIP_AMD_MIRROR={url} HIPSHIP_AMD_KEYRING={site / KEYRING}", flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
