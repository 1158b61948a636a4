"""One wheel for every ROCm, split by groups, from a project that does nothing to help."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.command import Hipship, replace_in
from support.in_process import InProcess
from support.sbom import components, valid_sbom

DESCRIBE = "import built_for; print(built_for.describe())"


@pytest.fixture(scope="module")
def project(new_cache, tmp_path_factory):
    directory = tmp_path_factory.mktemp("universal") / "my project"
    return Hipship(
        new_cache(), shutil.copytree(Path(__file__).parent / "projects/built_for", directory)
    )


@pytest.fixture(scope="module")
def report(project):
    return project("test", "--json").json


@pytest.fixture(scope="module")
def wheels(report):
    (cell,) = report["builds"]
    return {Path(file).name.split("-")[0]: Path(file) for file in cell["artifacts"]}


def test_it_is_one_cell_that_is_tested_in_each_sdk(project, report, wheels):
    assert [(cell["id"], cell["status"]) for cell in report["builds"]] == [("universal", "built")]
    assert [(cell["id"], cell["status"], cell["describe"]) for cell in report["cells"]] == [
        ("rocm5.7-gfx90a", "passed", "HIP 5 for gfx90a"),
        ("rocm7.2-gfx90a", "passed", "HIP 7 for gfx90a"),
        ("rocm7.2-gfx1201", "passed", "HIP 7 for gfx90a"),
    ]
    assert sorted(project.cwd.rglob("*.whl")) == sorted(wheels.values())
    listed = project("matrix", "--json").json["cells"]
    assert [cell["id"] for cell in listed if "format" in cell] == ["universal"]


def test_one_sdks_part_of_the_matrix_says_that_it_merges_nothing(project):
    result = project("matrix", "--only", "5.7", "--json")
    assert [cell["id"] for cell in result.json["cells"] if "format" in cell] == ["rocm5.7-wheel"]
    assert "merge them in a run without it" in result.stderr


def test_each_wheel_has_its_groups_code_compressed_where_the_compiler_can(project, wheels):
    hipship = InProcess(project.cache, project.cwd)
    found = {
        (name, binary["path"]): (binary["archs"], [form.split("-")[0] for form in binary["forms"]])
        for name, wheel in wheels.items()
        for binary in hipship("audit", wheel, "--json").json["files"][0]["binaries"]
        if binary["archs"]
    }
    assert found == {
        (f"built_for_{group}", f"built_for/lib/{group}/rocm{rocm}/libkernels.so"): ([arch], [form])
        for group, rocm, arch, form in [
            ("cdna", "5.7", "gfx90a", "plain"),
            ("cdna", "7.2", "gfx90a", "compressed"),
            ("gfx1201", "7.2", "gfx1201", "compressed"),
        ]
    }


def test_the_wheels_are_fit_for_pypi_and_their_sbom_has_both_sdks(wheels):
    assert {wheel.name.split("-")[1] for wheel in wheels.values()} == {"1.0"}
    twine = [sys.executable, "-m", "twine", "check", "--strict"]
    subprocess.run([*twine, *wheels.values()], check=True)
    packages = components(valid_sbom(wheels["built_for"]), "sdk")
    runtimes = [item["version"][:3] for item in packages if item["name"] == "libamdhip64-dev"]
    assert runtimes == ["5.7", "7.2"]


def test_the_module_is_chosen_by_the_runtime_and_the_gpu(project, wheels, tmp_path):
    (index,) = project("index", "--json").json["indexes"]
    assert index["commands"][0].endswith("'built-for[all]==1.0'")

    def install(extras):
        pip = [sys.executable, "-m", "uv", "--no-config", "--offline", "pip", "install"]
        options = ["--python", sys.executable, "--no-cache", "--index-url", index["url"]]
        subprocess.run([*pip, *options, "--target", tmp_path, f"built-for{extras}"], check=True)

    def answer(sdk, gpu="", first=""):
        python = ["env", f"HSA_OVERRIDE_GFX_VERSION={gpu}", "python3", "-Bc", first + DESCRIBE]
        command = ["sh", "-c", '"$@" 2>&1 | tail -1', "sh", *python]
        if not sdk:
            return subprocess.check_output(command, cwd=tmp_path, text=True).strip()
        return Hipship(project.cache, tmp_path)("sdk", "run", sdk, "--", *command).stdout.strip()

    install("")
    assert answer(None).endswith("install the extra [all]")
    install("[cdna]")
    assert answer("7.2", "12.0.1").endswith("has no code installed for gfx1201")
    install("[all]")
    assert answer("7.2", "12.0.1") == "HIP 7 for gfx1201"
    assert answer("5.7", "9.0.10") == "HIP 5 for gfx90a"
    assert answer("6.4").endswith("5.7 (libamdhip64.so.5), but none of these is installed")
    loaded = "import ctypes; ctypes.CDLL('libamdhip64.so.6'); "
    assert "but the process has libamdhip64.so.6" in answer("6.4", first=loaded)


def test_a_part_of_the_tests_takes_the_whole_wheel_as_it_is(project, wheels):
    result = project("test", "--arch", "gfx90a", "--cell", "rocm5.7-*", "--json")
    (build,) = result.json["builds"]
    assert (build["status"], build["archs"]) == ("cached", ["gfx90a", "gfx1201"])
    assert list(result.cells) == ["rocm5.7-gfx90a"]
    prebuilt = project("test", "--artifacts", "dist/universal", "--rocm", "7.2", "--json").cells
    assert [cell["describe"] for cell in prebuilt.values()] == ["HIP 7 for gfx90a"] * 2


def test_a_second_merge_gives_the_same_bytes_unless_the_recipe_omits_a_file(
    project, wheels, tmp_path
):
    other = Hipship(project.cache, shutil.copytree(project.cwd, tmp_path / "other"))
    # Only a recipe outside the source can change without a new build in each SDK.
    recipe = (other.cwd / "pyproject.toml").read_text().partition("[tool.hipship]\n")[2]
    recipe = recipe.replace("tool.hipship.", "")
    (tmp_path / "hipship.toml").write_text(
        f'package.source = "other"\nwheel.any-sdk = "x"\n{recipe}'
    )
    cell = other("build", tmp_path, "--output", tmp_path / "out", "--json").cells["universal"]
    assert (cell["status"], cell["compiled"]) == ("built", [])
    made = [Path(file).read_bytes() for file in cell["artifacts"]]
    assert made == [wheel.read_bytes() for wheel in wheels.values()]
    replace_in(tmp_path / "hipship.toml", ', "built_for/lib/libkernels.so"', "")
    refusal = other("build", tmp_path, "--output", tmp_path / "out", expect=1).stderr
    assert "libkernels.so differs between SDKs 5.7 and 7.2: it holds GPU code" in refusal
    assert "libwords.so" not in refusal


# Each library has the same exports in both SDKs, and links nothing of ROCm.
DEPENDING = """
find_package(hip REQUIRED)
function(host_library name text)
  file(WRITE ${CMAKE_BINARY_DIR}/${name}.cpp "${text}\\nint ${name}() { return VALUE; }\\n")
  add_library(${name} ${ARGN} ${CMAKE_BINARY_DIR}/${name}.cpp)
  set_property(TARGET ${name} PROPERTY POSITION_INDEPENDENT_CODE ON)
  install(TARGETS ${name} DESTINATION built_for)
endfunction()
host_library(free "#include <vector>\\n#define VALUE 3" SHARED)
host_library(free_archive "#define VALUE 1" STATIC)
host_library(header "#include <hip/hip_version.h>\\n#define VALUE HIP_VERSION" SHARED)
host_library(asking
  "#if __has_include(<hip/hip_fp8.h>)\\n#define VALUE 1\\n#else\\n#define VALUE 0\\n#endif" SHARED)
host_library(definition "" SHARED)
target_compile_definitions(definition PRIVATE VALUE=${hip_VERSION_MAJOR})
file(WRITE ${CMAKE_BINARY_DIR}/config.h "#define VALUE ${hip_VERSION_MAJOR}0\\n")
host_library(generated "#include \\"config.h\\"" SHARED)
host_library(archive "#include \\"config.h\\"" STATIC)
host_library(linking "int archive();\\n#define VALUE archive()" SHARED)
target_link_libraries(linking PRIVATE archive)
host_library(embedding
  "asm(R\\"(.data\\n.incbin \\"config.h\\"\\n.text)\\");\\n#define VALUE 4" SHARED)
add_custom_target(by_hand ALL
  ${CMAKE_CXX_COMPILER} -shared -nostdlib generated.cpp -o libby_hand.so)
install(PROGRAMS ${CMAKE_BINARY_DIR}/libby_hand.so DESTINATION built_for)
"""


def test_host_code_is_taken_from_one_sdk_only_if_it_does_not_depend_on_the_sdk(project, tmp_path):
    other = Hipship(project.cache, shutil.copytree(project.cwd, tmp_path / "other"))
    with (other.cwd / "CMakeLists.txt").open("a") as file:
        file.write(DEPENDING)
    replace_in(other.cwd / "pyproject.toml", "wheel.groups", 'wheel.any-sdk = "*"\n# wheel.groups')
    cell = other("build", "--arch", "gfx90a", "--json", expect=1).cells["universal"]
    reasons = {}
    for finding in cell["error"]["findings"]:
        assert "List it in wheel.per-sdk" in finding["remedy"]
        name, _, reason = finding["message"].partition(" differs between SDKs 5.7 and 7.2: ")
        reasons[name.removeprefix("built_for/lib")] = reason
    expected = {
        "header.so": "headers or static libraries that differ",
        "asking.so": "headers or static libraries that differ",
        "definition.so": "other definitions",
        "generated.so": "generated files that differ",
        "archive.a": "generated files that differ",
        "linking.so": "generated files that differ",
        "embedding.so": "generated files that differ",
        "by_hand.so": "did not record all its inputs",
    }
    assert reasons.keys() == expected.keys()
    assert all(expected[name] in reasons[name] for name in expected), reasons


def test_an_sdist_that_lacks_a_file_fails_its_cell(hipship):
    exclusion = '[tool.scikit-build]\nsdist.exclude = ["src/scale.hip"]'
    replace_in(hipship.cwd / "pyproject.toml", "[tool.scikit-build]", exclusion)
    result = hipship("build", "--format", "sdist", expect=1)
    assert "scale-1.0.tar.gz does not build" in result.stderr
    assert not (hipship.cwd / "dist").exists()
