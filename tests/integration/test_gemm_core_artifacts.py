"""gemm-core's artifacts: every cell with one architecture, and one cell with all of them."""

import hashlib
import io
import json
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from debian.debfile import DebFile
from elftools.elf.elffile import ELFFile
from wheel.wheelfile import WheelFile

from hipship.util.source_tree import scan_tree
from support.bundles import code_in
from support.command import REPOSITORY, Hipship, replace_in
from support.packagers import Packager, one_artifact, rpm_files, rpm_query
from support.sbom import components, valid_sbom

pytestmark = pytest.mark.slow

# gfx942 shows a fallback in every SDK.
ONE_ARCH = ("--arch", "gfx942")
ONE_WHEEL = ("--rocm", "7.2", "--format", "wheel", *ONE_ARCH)
VERSIONS = ("5.7", "6.4", "7.2")


def checkout(directory):
    directory.mkdir()
    for part in ("gemm_core", "recipes", "patches"):
        scan_tree(REPOSITORY / part).copy_to(directory / part)
    return directory


@pytest.fixture(scope="module")
def main(new_cache, tmp_path_factory):
    return Hipship(new_cache(), checkout(tmp_path_factory.mktemp("main") / "my checkout"))


@pytest.fixture(scope="module")
def report(main):
    return main("test", *ONE_ARCH, "--json").json


@pytest.fixture(scope="module")
def builds(report):
    return {cell["id"]: cell for cell in report["builds"]}


@pytest.fixture
def edited(main, report, tmp_path):
    """Another checkout on the same cache, so that only what a test changes is compiled."""
    return Hipship(main.cache, checkout(tmp_path / "edited"))


def wheel_of(builds, rocm):
    (wheel,) = builds[f"rocm{rocm}-wheel"]["artifacts"]
    return Path(wheel)


def debs_of(cell):
    debs = (Path(file) for file in cell["artifacts"] if file.endswith(".deb"))
    return {deb.name.split("_")[0]: deb for deb in debs}


def manifest_of(artifact):
    return json.loads(Path(f"{artifact}.manifest.json").read_text())


def files_of(artifact):
    if artifact.suffix == ".whl":
        with zipfile.ZipFile(artifact) as wheel:
            return {Path(name).name: wheel.read(name) for name in wheel.namelist()}
    data = subprocess.check_output(["dpkg-deb", "--fsys-tarfile", artifact])
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        return {
            Path(member.name).name: tar.extractfile(member).read()
            for member in tar
            if member.isfile()
        }


def test_every_cell_is_built_with_the_features_that_its_sdk_has(builds):
    assert {name: (cell["status"], cell["features"]) for name, cell in builds.items()} == {
        f"rocm{rocm}-{kind}": ("built", {"rocblas": True, "hipblaslt": rocm == "7.2"})
        for rocm in VERSIONS
        for kind in ("wheel", "deb", *(("rpm", "conan") if rocm == "7.2" else ()))
    }


def test_each_sdk_passes_at_host_level_and_names_its_back_end(report):
    rows = [(c["id"], c["status"], c["level"], c["describe"].split()[0]) for c in report["cells"]]
    assert rows == [
        ("rocm5.7-gfx942", "passed", "host", "hip"),
        ("rocm6.4-gfx942", "passed", "host", "hip"),
        ("rocm7.2-gfx942", "passed", "host", "rocblas"),
    ]


def test_the_source_directory_is_never_patched(main, report):
    assert scan_tree(main.cwd / "gemm_core").digest == scan_tree(REPOSITORY / "gemm_core").digest


@pytest.mark.parametrize(
    ("rocm", "local"), [("5.7", "rocm5.7.debian"), ("6.4", "rocm6.4"), ("7.2", "rocm7.2")]
)
def test_a_wheel_multiplies_where_no_rocm_exists(main, builds, tmp_path, rocm, local):
    wheel = wheel_of(builds, rocm)
    assert wheel.parent == main.cwd / "dist" / f"rocm{rocm}"
    assert wheel.name.endswith(f"+{local}-cp311-abi3-manylinux_2_28_x86_64.whl")
    with WheelFile(wheel) as archive:
        assert archive.testzip() is None
        assert not [name for name in archive.namelist() if "/libamd" in name or "/libroc" in name]
    subprocess.run([sys.executable, "-m", "pip", "install", "-t", tmp_path, wheel], check=True)
    program = (
        "import gemm_core as gc, numpy as np\n"
        "a = np.array([[1, 2], [3, 4]], np.float32)\n"
        "d = gc.matmul(a, a, bias=-10 * a[0], activation='relu')\n"
        "print(d.tolist(), gc.explain(a, a).backend)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed == "[[0.0, 0.0], [5.0, 2.0]] cpu\n"


def test_a_wheel_on_another_rocm_steps_aside_and_loads_no_second_runtime(main, builds, tmp_path):
    with zipfile.ZipFile(wheel_of(builds, "7.2")) as wheel:
        wheel.extractall(tmp_path)
    program = (
        "import ctypes, gemm_core; ctypes.CDLL('libamdhip64.so.6')\n"
        "print(gemm_core.explain_arch('gfx942').skipped['hip'])\n"
        "print({row.split('/')[-1][:16] for row in open('/proc/self/maps') if 'amdhip' in row})"
    )
    printed = Hipship(main.cache, tmp_path)("sdk", "run", "6.4", "--", "python3", "-c", program)
    reason, loaded = printed.stdout.splitlines()
    assert "libamdhip64.so.7" in reason
    assert loaded == "{'libamdhip64.so.6'}"


def test_the_universal_wheel_chooses_in_each_rocm_and_with_none(main, builds, tmp_path):
    # The rest of the suite has run on the wheels that it is made of.
    command = "pytest {source}/tests/test_info.py {source}/tests/test_library_version.py"
    flags = "--format", "universal", *ONE_ARCH, "--command", command, "--output", tmp_path
    result = main("test", *flags, "--json")
    assert [cell["backend"] for cell in result.cells.values()] == ["hip", "hip", "rocblas"]
    ((wheel,),) = (cell["artifacts"] for cell in result.json["builds"])
    assert Path(wheel).name.endswith("0-cp311-abi3-manylinux_2_28_x86_64.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    info, there = ["-m", "gemm_core", "info", "--json"], Hipship(main.cache, tmp_path / "site")
    for rocm in VERSIONS:
        backends = there("sdk", "run", rocm, "--", "python3", *info).json["backends"]
        directories = {b["name"]: Path(b["path"]).parent.name for b in backends if b["loaded"]}
        names = ["hip", "rocblas", *["hipblaslt"] * (rocm == "7.2")]
        assert directories == {**dict.fromkeys(names, f"rocm{rocm}"), "cpu": "cpu"}
    backends = json.loads(subprocess.check_output([sys.executable, *info], cwd=there.cwd))[
        "backends"
    ]
    assert [backend["name"] for backend in backends if backend["available"]] == ["cpu"]
    assert {backend["reason"].split(" (")[0] for backend in backends[:3]} == {
        "no libamdhip64 found"
    }


@pytest.mark.nightly
def test_the_sdist_builds_the_same_wheel(main, builds, tmp_path):
    flags = "--rocm", "7.2", "--format", "sdist", *ONE_ARCH, "--output", tmp_path
    (sdist,) = main("build", *flags, "--json").cells["rocm7.2-sdist"]["artifacts"]
    assert sdist.endswith(".tar.gz")
    rebuilt = main.cache / "builds" / manifest_of(sdist)["key"] / wheel_of(builds, "7.2").name
    assert files_of(rebuilt) == files_of(wheel_of(builds, "7.2"))


def test_a_manifest_describes_each_artifact(main, builds):
    for cell in builds.values():
        for artifact in map(Path, cell["artifacts"]):
            manifest = manifest_of(artifact)
            assert (
                manifest["artifact"]["sha256"] == hashlib.sha256(artifact.read_bytes()).hexdigest()
            )
            assert manifest["source_sha256"] == scan_tree(main.cwd / "gemm_core").digest
            assert [patch["name"] for patch in manifest["patches"]] == cell["patches"]
            assert (manifest["features"], manifest["archs"]) == (cell["features"], ["gfx942"])
            versions = {item["name"]: item["version"] for item in manifest["sdk"]["packages"]}
            assert versions["libamdhip64-dev"].startswith(f"{cell['rocm']}.")


def test_an_sbom_lists_the_sdk_and_the_patches_of_each_artifact(builds):
    for cell in builds.values():
        # They differ in the artifact alone, and the schema is slow.
        valid_sbom(cell["artifacts"][0])
        for artifact in map(Path, cell["artifacts"]):
            sbom = json.loads(Path(f"{artifact}.cdx.json").read_text())
            (digest,) = sbom["metadata"]["component"]["hashes"]
            assert digest["content"] == hashlib.sha256(artifact.read_bytes()).hexdigest()
            assert [patch["name"] for patch in components(sbom, "patch")] == cell["patches"]
            assert {item["name"]: item["version"] for item in components(sbom, "sdk")} == {
                item["name"]: item["version"] for item in manifest_of(artifact)["sdk"]["packages"]
            }


def test_the_manifest_says_which_back_ends_load_on_amds_rocm(builds):
    foreign = {
        (rocm, Path(binary["path"]).name): binary["amd_sonames"]
        for rocm in VERSIONS
        for binary in manifest_of(wheel_of(builds, rocm))["binaries"]
        if not binary["loads_on_amd_rocm"]
    }
    assert foreign == {
        ("5.7", "libgemm_core_rocblas_plugin.so"): {"librocblas.so.0": "librocblas.so.3"}
    }


@pytest.mark.parametrize("rocm", VERSIONS)
def test_debs_use_the_distros_blas_and_only_recommend_gpu_plugins(builds, rocm):
    cell = builds[f"rocm{rocm}-deb"]
    debs = debs_of(cell)
    plugins = {f"libgemm-core0-{name}" for name in ("hip", "rocblas", "hipblaslt")}
    plugins -= {"libgemm-core0-hipblaslt"} if rocm != "7.2" else set()
    assert set(debs) == {"libgemm-core0", "libgemm-core-dev", "python3-gemm-core", *plugins}
    assert cell["patches"] == ["use-system-blas.patch"]
    control = DebFile(debs["libgemm-core0"]).debcontrol()
    assert "libblas.so.3" in control["Depends"]
    assert plugins <= set(control["Recommends"].split(", "))
    assert "hip" not in control["Depends"]
    assert not [name for name in files_of(debs["libgemm-core0"]) if "openblas" in name]
    development = {"gemm_core.h", "gemm_coreConfig.cmake", "gemm-core.pc"}
    assert development <= set(files_of(debs["libgemm-core-dev"]))


@pytest.mark.parametrize("rocm", VERSIONS)
def test_the_debs_kernels_are_optimised_like_the_wheels(builds, rocm):
    def instruction_bytes(artifact):
        plugin = ELFFile(io.BytesIO(files_of(artifact)["libgemm_core_hip_plugin.so"]))
        bundles = code_in(plugin.get_section_by_name(".hip_fatbin").data())
        objects = [ELFFile(io.BytesIO(bundle["gfx942"])) for bundle in bundles]
        return sum(elf.get_section_by_name(".text").data_size for elf in objects)

    in_deb = instruction_bytes(debs_of(builds[f"rocm{rocm}-deb"])["libgemm-core0-hip"])
    assert 0.7 < in_deb / instruction_bytes(wheel_of(builds, rocm)) < 1.3


def test_lintian_has_no_warning(main, report):
    logs = list(main.cache.glob("logs/*gemm-core-*-deb-????????.log"))
    assert len(logs) == len(VERSIONS)
    for log in logs:
        _command, *tags = log.read_text().partition("\n$ lintian")[2].splitlines()
        assert tags == []


@pytest.fixture
def packager(main, report, tmp_path):
    return Packager(main.cache, REPOSITORY / "recipes/gemm-core", "7.2", tmp_path)


@pytest.mark.nightly
def test_the_dsc_rebuilds_without_hipship_and_a_profile_drops_hipblaslt(packager, builds):
    cell = builds["rocm7.2-deb"]
    packager.copy_in(file for file in cell["artifacts"] if not file.endswith(".deb"))
    packager.run("dpkg-source --extract *.dsc source")
    assert (
        packager.directory / "source/.pc/applied-patches"
    ).read_text() == "use-system-blas.patch\n"
    packager.run("cd source && dpkg-buildpackage -b --no-sign -Ppkg.gemm-core.nohipblaslt")
    debs = {deb.name.split("_")[0]: deb for deb in packager.directory.glob("*.deb")}
    debs = {name: deb for name, deb in debs.items() if not name.endswith("-dbgsym")}
    assert set(debs_of(cell)) - set(debs) == {"libgemm-core0-hipblaslt"}
    assert "hipblaslt" not in DebFile(debs["libgemm-core0"]).debcontrol()["Recommends"]
    assert DebFile(debs["libgemm-core0-hip"]).debcontrol()["X-Rocm-Gpu-Architecture"] == "gfx942"
    assert not [name for name in files_of(debs["libgemm-core0"]) if "openblas" in name]

    command = "autopkgtest --no-built-binaries --summary=summary source/ -- null"
    packager.run_with_debs(debs.values(), f"{command} || test $? = 2")  # A test was skipped.
    summary = (packager.directory / "summary").read_text()
    outcomes = dict(line.split()[:2] for line in summary.splitlines())
    assert outcomes == {"c-api": "PASS", "hip": "PASS", "rocblas": "PASS", "hipblaslt": "SKIP"}


def test_the_dsc_of_an_older_rocm_asks_for_nothing_that_its_suite_lacks(builds):
    dsc = one_artifact(builds["rocm5.7-deb"], ".dsc").read_text()
    assert "librocblas-dev <!pkg.gemm-core.norocblas>" in dsc
    assert "hipblas" not in dsc


def test_the_rules_take_the_distributions_architectures_where_it_lists_them(packager):
    scan_tree(REPOSITORY / "recipes/gemm-core/debian").copy_to(packager.directory / "debian")
    listed = packager.run("rocm-target-arch").split()
    printed = packager.run("make --dry-run -f debian/rules override_dh_auto_configure")
    assert len(listed) > 5
    assert f"-DCMAKE_HIP_ARCHITECTURES='{';'.join(listed)}'" in printed


def test_rpms_are_split_like_the_debs_and_multiply_in_a_scratch_root(packager, builds):
    files = [Path(file) for file in builds["rocm7.2-rpm"]["artifacts"] if ".src." not in file]
    rpms = {rpm_query(file, "--queryformat=%{NAME}"): file for file in files}
    parts = ("", "-hip", "-rocblas", "-hipblaslt", "-devel")
    assert set(rpms) == {"python3-gemm-core", *(f"gemm-core{part}" for part in parts)}
    weak = "gemm-core-hipblaslt(x86-64) = 0.1.0-1.rocm7.2"
    assert weak in rpm_query(rpms["gemm-core"], "--recommends").splitlines()
    needing = [name for name in rpms if "hipblaslt" in rpm_query(rpms[name], "--requires")]
    assert needing == ["gemm-core-hipblaslt"]

    root = packager.directory / "root"
    install = ["rpm", "--root", root, "--dbpath=/database", "--install", "--nodeps", *files]
    subprocess.run(["unshare", "--map-root-user", *install], check=True)
    printed = packager.run(
        "lib=$PWD/root/usr/lib/x86_64-linux-gnu\n"
        "cc root/usr/share/doc/*/examples/linear_layer.c -Iroot/usr/include -L$lib -lgemm_core\n"
        "LD_LIBRARY_PATH=$lib ./a.out"
    )
    assert printed == "cpu: 7.5 2 16.5 0\n"


@pytest.mark.nightly
def test_the_source_rpm_rebuilds_without_hipship_and_without_hipblaslt(packager, builds):
    cell = builds["rocm7.2-rpm"]
    packager.copy_in([one_artifact(cell, ".src.rpm")])
    packager.run(
        "rpmbuild -D '_topdir /build/rpm' --rebuild --nodeps --without hipblaslt *.src.rpm"
    )
    made = {rpm.name: rpm for rpm in packager.directory.glob("rpm/RPMS/*/*")}
    ours = {Path(file).name: Path(file) for file in cell["artifacts"] if ".src." not in file}
    assert set(ours) - set(made) == {"gemm-core-hipblaslt-0.1.0-1.rocm7.2.x86_64.rpm"}
    kernels = "gemm-core-hip-0.1.0-1.rocm7.2.x86_64.rpm"
    assert rpm_files(made[kernels]) == rpm_files(ours[kernels])


def test_a_consumer_builds_against_the_restored_conan_archive(packager, builds):
    packager.copy_in(builds["rocm7.2-conan"]["artifacts"])
    shutil.copytree(REPOSITORY / "gemm_core/examples", packager.directory / "examples")
    # ROCm's version and hipBLASLt are found on the machine, and any spelling names the package.
    install = "conan install --requires=gemm-core/0.1.0 --no-remote -o '*:gpu_targets=GFX942,'"
    printed = packager.with_conan().run(
        "{ conan cache restore *.conan.tgz && conan profile detect\n"
        f"{install} -g CMakeDeps -g CMakeToolchain -of consumer\n"
        "cmake -S examples -B consumer --toolchain $PWD/consumer/conan_toolchain.cmake "
        "-DCMAKE_BUILD_TYPE=Release && cmake --build consumer; } >&2\n"
        "consumer/linear_layer\n"
        f"{install} -o '*:rocm=6.4' 2>&1 | grep -o 'Missing prebuilt package'"
    )
    assert printed == "cpu: 7.5 2 16.5 0\nMissing prebuilt package\n"


def test_an_unchanged_source_is_cached_in_any_directory(edited, builds):
    cells = edited("build", *ONE_ARCH, "--json").cells
    assert {name: cell["status"] for name, cell in cells.items()} == dict.fromkeys(builds, "cached")


@pytest.mark.nightly
def test_a_change_to_a_host_file_compiles_no_device_code(edited, builds):
    assert any("/device/" in file for file in builds["rocm7.2-deb"]["compiled"])
    with (edited.cwd / "gemm_core/src/planner.cpp").open("a") as file:
        file.write("int one_more_line = 1;\n")
    cells = edited("build", "--rocm", "7.2", "--format=wheel,deb", *ONE_ARCH, "--json").cells
    for cell in cells.values():
        # The core library is one translation unit.
        (compiled,) = cell["compiled"]
        assert (cell["status"], "gemm_core.dir/Unity/" in compiled) == ("built", True)


def test_a_feature_that_is_turned_off_takes_its_package_away(edited):
    cell = ("--rocm", "7.2", "--format", "deb", *ONE_ARCH, "--json")
    before = debs_of(edited("build", *cell).cells["rocm7.2-deb"])
    after = debs_of(edited("build", *cell, "--without", "hipblaslt").cells["rocm7.2-deb"])
    assert set(before) - set(after) == {"libgemm-core0-hipblaslt"}
    assert not list(edited.cwd.glob("dist/*/*hipblaslt*"))


def add_patch(directory, edit):
    """Add what `edit` does to the source as a patch for wheels with hipBLASLt."""
    for side in "ab":
        shutil.copytree(directory / "gemm_core", directory / side)
    edit(directory / "b")
    diff = subprocess.run(["diff", "-ruN", "a", "b"], cwd=directory, capture_output=True, text=True)
    patches = directory / "patches/gemm-core"
    (patches / "typo.patch").write_text("X-Hipship-Features: hipblaslt\n" + diff.stdout)
    (patches / "series").write_text((patches / "series").read_text() + "typo.patch\n")


def guard_the_plugin(source):
    replace_in(source / "cmake/Rocm.cmake", "if(GEMM_CORE_HIPBLASLT_ENABLED)", "if(hipblast_FOUND)")


def guard_the_definition(source):
    code = source / "plugins/gpu/lt_backend.cpp"
    code.write_text(f"#ifdef USE_HIPBLASLT\n{code.read_text()}#endif\n")
    with (source / "CMakeLists.txt").open("a") as file:
        file.write(
            "set_property(TARGET gemm_core_hipblaslt PROPERTY SOURCES\n"
            '  "${PROJECT_SOURCE_DIR}/plugins/gpu/lt_backend.cpp")\n'
            "if(hipblast_FOUND)\n"
            "  target_compile_definitions(gemm_core_hipblaslt PRIVATE USE_HIPBLASLT)\n"
            "endif()\n"
        )


@pytest.mark.parametrize(
    ("typo", "evidence"),
    [
        (guard_the_plugin, "no binary links libhipblaslt.so"),
        (guard_the_definition, "links libhipblaslt.so and imports nothing from it"),
    ],
)
def test_a_typo_that_turns_hipblaslt_off_fails_the_cell(edited, typo, evidence):
    add_patch(edited.cwd, typo)
    result = edited("build", *ONE_WHEEL, "--rocm", "6.4", "--json", expect=1)
    assert result.cells["rocm6.4-wheel"]["status"] == "cached"
    cell = result.cells["rocm7.2-wheel"]
    assert (cell["status"], cell["artifacts"], cell["patches"]) == ("failed", [], ["typo.patch"])
    assert [finding["code"] for finding in cell["error"]["findings"]] == ["feature-missing"]
    assert "feature hipblaslt should be on" in result.stderr
    assert evidence in result.stderr
    assert not (edited.cwd / "dist/rocm7.2").exists()


@pytest.fixture(scope="module")
def full_cell(main, report, tmp_path_factory):
    directory = tmp_path_factory.mktemp("full")
    table = main("test", "--rocm", "7.2", "--format", "wheel", "--output", directory).stdout
    return table, next(directory.glob("*/*.whl"))


@pytest.mark.nightly
def test_of_the_groups_plugins_the_one_with_the_gpus_code_is_taken(
    main, builds, full_cell, tmp_path
):
    with zipfile.ZipFile(full_cell[1]) as wheel:
        wheel.extractall(tmp_path)
    (plugin,) = tmp_path.rglob("libgemm_core_hip_plugin.so")
    # The loader starts with the last name.
    for group, wheel in {"every": full_cell[1], "narrow": wheel_of(builds, "7.2")}.items():
        (plugin.parent / group).mkdir()
        (plugin.parent / group / plugin.name).write_bytes(files_of(wheel)[plugin.name])
    plugin.unlink()
    program = (
        "import gemm_core as gc\n"
        "print(*(gc.explain_arch(arch).backend for arch in ('gfx942', 'gfx1100', 'gfx908')))"
    )
    command = "env", "GEMM_CORE_BACKENDS=hip", "python3", "-c", program
    assert (
        Hipship(main.cache, tmp_path)("sdk", "run", "7.2", "--", *command).stdout
        == "hip hip None\n"
    )


@pytest.mark.nightly
def test_the_full_cell_prints_one_table_with_a_back_end_per_architecture(full_cell):
    table = full_cell[0]
    rows = {words[0]: words[1:4] for words in map(str.split, table.splitlines()) if words}
    assert table.count("status") == 1
    assert {name: row for name, row in rows.items() if "-gfx" in name} == {
        "rocm7.2-gfx90a": ["passed", "host", "hipblaslt"],
        "rocm7.2-gfx942": ["passed", "host", "rocblas"],
        "rocm7.2-gfx1030": ["passed", "host", "rocblas"],
        "rocm7.2-gfx1100": ["passed", "host", "hipblaslt"],
        "rocm7.2-gfx1201": ["passed", "host", "hipblaslt"],
    }
