"""The proof that a build's artifacts are what was asked for."""

from pathlib import Path

import pytest

from hipship.audit.proof import Claim, prove
from hipship.binary.model import Artifact, Binary
from hipship.config.model import Feature, Waiver
from hipship.rocm.installation import Installation

BOTH = frozenset({"gfx90a", "gfx942"})
KERNELS = Binary("lib/kernels.so", bundles=(BOTH, BOTH), defines=frozenset({"fast_path"}))


@pytest.fixture
def findings(tmp_path):
    def run(*binaries, proof=None, enabled=True, waivers=()):
        features = {"fast": Feature(option="FAST", proof=proof)} if proof else {}
        claim = Claim(
            archs=sorted(BOTH),
            enabled=dict.fromkeys(features, enabled),
            features=features,
            installation=Installation(tmp_path),
            succeeds=lambda command: command == "true",
            waivers=[Waiver(reason="on purpose", **each) for each in waivers],
        )
        artifact = Artifact(Path("demo.whl"), tuple(each.path for each in binaries), binaries)
        return {finding.code: finding.message for finding in prove([artifact], claim)}

    return run


def test_the_right_architectures_pass(findings):
    assert findings(KERNELS, Binary("lib/host.so")) == {}


def test_every_bundle_must_have_every_architecture(findings):
    found = findings(Binary("k.so", bundles=(BOTH, frozenset({"gfx90a"}))))
    assert found == {"arch-missing": "gfx942 is missing from 1 of 2 offload bundles in k.so"}


def test_an_extra_architecture_fails(findings):
    assert list(findings(Binary("k.so", bundles=(BOTH | {"gfx906"},)))) == ["arch-unexpected"]


def test_a_feature_suffix_makes_another_architecture(findings):
    found = findings(Binary("k.so", bundles=(frozenset({"gfx90a:xnack+", "gfx942"}),)))
    assert set(found) == {"arch-missing", "arch-unexpected"}


def loose(path, arch):
    return Binary(path, bundles=(frozenset({arch}),), kind="code-object")


@pytest.mark.parametrize("name", ["k/add_{}.hsaco", "k/{}/add.hsaco"])
def test_bare_code_objects_must_together_have_every_architecture(findings, name):
    one, other = (loose(name.format(arch), arch) for arch in sorted(BOTH))
    assert findings(one, other) == {}
    assert findings(KERNELS, one, other, loose("k/mul_gfx90a.hsaco", "gfx90a")) == {
        "arch-missing": "gfx942 is missing from k/mul_gfx90a.hsaco"
    }
    assert list(findings(one, other, loose(name.format("gfx906"), "gfx906"))) == ["arch-unexpected"]


def test_a_code_objects_contents_count_and_not_its_name(findings):
    assert findings(loose("k/mi200.co", "gfx90a"), loose("k/mi300.co", "gfx942")) == {}
    found = findings(loose("gfx90a.co", "gfx90a"), loose("gfx942.co", "gfx90a"))
    assert list(found) == ["arch-missing"]


def test_unreadable_gpu_code_is_not_reported_as_absent(findings):
    assert list(findings(Binary("k.so", unread=("a new form",)))) == ["gpu-code-unreadable"]


@pytest.mark.parametrize(
    ("directory", "codes"),
    [("/build/cmake", ["run-path-leak"]), ("/home/me/sdk", []), ("$ORIGIN", [])],
)
def test_an_rpath_fails_only_if_it_points_into_the_build(findings, directory, codes):
    assert list(findings(KERNELS, Binary("x.so", run_paths=(directory,)))) == codes


def test_a_waiver_removes_only_its_own_finding(findings):
    copy = Binary("libs/librocblas.so.5", is_library=True)
    waiver = {"code": "rocm-bundled", "paths": ["librocblas*"]}
    assert list(findings(KERNELS, copy, waivers=[waiver])) == ["kernel-files-missing"]
    assert "rocm-bundled" in findings(KERNELS, Binary("libamdhip64.so.7"), waivers=[waiver])


def test_no_gpu_code_fails(findings):
    assert list(findings(Binary("lib/host.so"))) == ["no-gpu-code"]


@pytest.mark.parametrize("name", ["libamdhip64.so.7", "librocblas-1a2b3c4d.so.5.2"])
def test_a_bundled_rocm_library_fails(findings, name):
    assert list(findings(KERNELS, Binary(f"demo.libs/{name}"))) == ["rocm-bundled"]


def test_a_rocm_library_that_the_sdk_lacks_fails(findings):
    found = findings(KERNELS, Binary("x.so", needs=("librocblas.so.4", "librocksdb.so.9")))
    assert found == {
        "soname-mismatch": "x.so needs librocblas.so.4, but the SDK has no such library"
    }


@pytest.mark.parametrize(
    ("proof", "present"),
    [
        ({"symbol": "fast_path"}, True),
        ({"symbol": "slow_path"}, False),
        ({"file": "kernels.so"}, True),
        ({"file": "lib/k*.so"}, True),
        ({"file": "nels.so"}, False),
        ({"command": "true"}, True),
        ({"command": "false"}, False),
        ({"links": "libhipblaslt.so"}, False),
    ],
)
def test_a_feature_is_there_exactly_when_it_is_on(findings, proof, present):
    assert findings(KERNELS, proof=proof, enabled=present) == {}
    ((code, message),) = findings(KERNELS, proof=proof, enabled=not present).items()
    assert code == ("feature-unexpected" if present else "feature-missing")
    assert message.startswith("feature fast should be")


@pytest.mark.parametrize("enabled", [True, False])
def test_a_library_that_is_linked_and_not_in_the_sdk_is_neither_on_nor_off(findings, enabled):
    linked = Binary("x.so", needs=("libfast.so.1",))
    (message,) = findings(KERNELS, linked, proof={"links": "libfast.so"}, enabled=enabled).values()
    assert message.endswith("x.so links libfast.so but the SDK has no such library")
