"""The SBOM that is written beside an artifact."""

import pytest
from packageurl import PackageURL

from hipship.artifacts.manifest import Manifest
from hipship.artifacts.sbom import write_records
from support.sbom import components, valid_sbom


def pinned(path, **more):
    return {"path": path, "size": 1, "sha256": f"{len(path):064x}", **more}


def sbom_for(directory, name, package_format="wheel", **changes):
    package = pinned("pool/libstdc++6_14.2-1_amd64.deb", name="libstdc++6", version="1:14.2-1")
    facts = {
        **dict.fromkeys(("hipship", "cell", "key", "source_sha256"), "1"),
        "package": "my-lib",
        "format": package_format,
        "artifact": pinned(name),
        "source_date_epoch": 315532800,
        "patches": [{"name": "fix the <build>.patch", "sha256": "a" * 64}],
        "features": {"on": True, "off": False},
        "archs": ["gfx90a"],
        "binaries": [],
        "sdk": {"name": "7.2", "provider": "debian", "rocm": "7.2", "suites": []},
        "sysroot": [pinned("noarch/sysroot_linux-64-2.28-h4ee821c_9.conda")],
        "python_packages": [pinned("Scikit_Build_Core-0.11.6-py3-none-any.whl")],
    }
    facts["sdk"]["packages"] = changes.get("packages", [package])
    write_records(directory / name, Manifest.model_validate(facts))
    return valid_sbom(directory / name)


def test_every_input_is_listed_with_its_package_url(tmp_path):
    sbom = sbom_for(tmp_path, "my_lib-1.0-py3-none-any.whl")
    urls = [PackageURL.from_string(item["purl"]) for item in sbom["components"] if "purl" in item]
    assert [(url.type, url.name, url.version) for url in urls] == [
        ("deb", "libstdc++6", "1:14.2-1"),
        ("conda", "sysroot_linux-64", "2.28"),
        ("pypi", "scikit-build-core", "0.11.6"),
    ]
    (patch,) = components(sbom, "patch")
    assert (patch["name"], patch["hashes"][0]["content"]) == ("fix the <build>.patch", "a" * 64)
    assert sbom["metadata"]["timestamp"] == "1980-01-01T00:00:00Z"
    assert sbom_for(tmp_path, "my_lib-1.0-py3-none-any.whl") == sbom


@pytest.mark.parametrize(
    ("name", "package_format", "url"),
    [
        ("my_lib-1.0+rocm7.2-py3-none-any.whl", "wheel", "pkg:pypi/my-lib@1.0%2Brocm7.2"),
        ("my_lib-1.0.tar.gz", "sdist", "pkg:pypi/my-lib@1.0"),
        ("libmy0_1.0-1_amd64.deb", "deb", "pkg:deb/debian/libmy0@1.0-1?arch=amd64"),
        (
            "my-lib-devel-1.0-1.fc44.x86_64.rpm",
            "rpm",
            "pkg:rpm/my-lib-devel@1.0-1.fc44?arch=x86_64",
        ),
        ("my-lib_1.0-1.dsc", "deb", "pkg:deb/debian/my-lib@1.0-1?arch=source"),
        ("my-lib-1.0-1.src.rpm", "rpm", "pkg:rpm/my-lib@1.0-1?arch=src"),
        ("my-lib-1.0-rocm6.4-lt.conan.tgz", "conan", "pkg:conan/my-lib@1.0"),
        ("my-lib_1.0.orig.tar.gz", "deb", None),
    ],
)
def test_the_artifact_is_named_as_its_package_manager_names_it(tmp_path, name, package_format, url):
    assert sbom_for(tmp_path, name, package_format)["metadata"]["component"].get("purl") == url


def test_an_sdk_without_packages_is_one_component(tmp_path):
    (sdk,) = components(sbom_for(tmp_path, "my_lib-1.0.tgz", packages=[]), "sdk")
    assert (sdk["name"], sdk["version"]) == ("rocm", "7.2")
