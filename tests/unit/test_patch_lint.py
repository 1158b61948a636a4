"""`hipship patch lint`. In the tables, `...` means the same result with a tree as without."""

import pytest

from support.patching import diff, numbered, patch_command, write, write_series

SEARCHES = """\
macro(need version package)
  find_package(${package} ${version} ${ARGN})
endmacro()
find_package_and_print_version(hipblas REQUIRED)
find_package_and_print_version(hipblaslt REQUIRED)
find_package(Threads)
find_package(Boost COMPONENTS system)
find_package(Qt5)
"""
TREE = {
    "cmake/Search.cmake": SEARCHES,
    "cmake/Far.cmake": "need(2.0 Widgets)\npkg_check_modules(CODEC libcodec)\nset(OWN_FOUND ON)\n",
    "CMakeLists.txt": "project(demo)\n",
    "config.h.in": "#cmakedefine USE_FAST_MATH\n#undef HAVE_STRINGS_H\n#define HAVE_STRING_H 1\n",
    "old.c": "#ifdef ENABLE_TRACING\nint trace;\n#endif\n",
    "gemm.cpp": numbered(),
}
OPTIONAL = {"cmake/Search.cmake": SEARCHES.replace("hipblaslt REQUIRED", "hipblaslt")}


@pytest.fixture
def lint(tmp_path):
    """Return a function that lints a patch from TREE to these files, and gives its findings."""

    def lint(files, *, tree):
        patch = "".join(diff(name, TREE.get(name, ""), text) for name, text in files.items())
        write(tmp_path, {"p.patch": f"A title\n\nSubject: [PATCH] x\n---\n{patch}-- \n2.45.2"})
        flags = ["--tree", write(tmp_path / "tree", TREE)] if tree else []
        outcome = patch_command(tmp_path, "lint", "p.patch", *flags, expect=None)
        assert outcome.status == any(finding["severity"] == "error" for finding in outcome.findings)
        return outcome.findings

    return lint


def summary(findings):
    return [(finding["severity"], finding["suggestion"] or finding["code"]) for finding in findings]


def cmake(*lines):
    return {"CMakeLists.txt": "project(demo)\n" + "".join(f"{line}\n" for line in lines)}


def guarded(condition, end="#endif"):
    return {"gemm.cpp": numbered(line5=f"{condition}\nline 5", line20=f"line 20\n{end}")}


@pytest.mark.parametrize("tree", [False, True])
def test_a_typo_that_keeps_a_feature_off_is_an_error(lint, tree):
    def patch(variable):
        define = cmake(f"if({variable})", "  list(APPEND FLAGS -DUSE_HIPBLASLT)", "endif()")
        return guarded("#ifdef USE_HIPBLASLT") | define | OPTIONAL

    (finding,) = lint(patch("hipblast_FOUND"), tree=tree)
    assert summary([finding]) == [("error", "hipblaslt_FOUND")]
    assert (finding["file"], finding["line"], finding["patch_line"]) == ("CMakeLists.txt", 2, 27)
    assert lint(patch("hipblaslt_FOUND"), tree=tree) == []


@pytest.mark.parametrize(
    ("test", "alone", "with_tree"),
    [
        ("if(hipBLASLt_FOUND)", ("error", "hipblaslt_FOUND"), ...),
        ("if(HIPBLASLT_FOUND)", ("error", "hipblaslt_FOUND"), ...),
        ("if(A AND\n   NOT hipblastl_FOUND)", ("error", "hipblaslt_FOUND"), ...),
        ("set(USE ${hip_blaslt_FOUND})", ("error", "hipblaslt_FOUND"), ...),
        ("if(hipblaslt_Found)", ("warning", "hipblaslt_FOUND"), ("error", "hipblaslt_FOUND")),
        ("set(hipblaslt_found 1)\nif(hipblaslt_found)", None, None),
        ("find_package(rccl)\nif(RCCL_FOUND)", ("warning", "rccl_FOUND"), ("error", "rccl_FOUND")),
        ("if(Widgts_FOUND)", None, ("error", "Widgets_FOUND")),
        ("if(WIDGETS_FOUND)", None, ("warning", "Widgets_FOUND")),
        ("if(codec_FOUND)", None, ("error", "CODEC_FOUND")),
        ("if(rocsovler_FOUND)", ("warning", "rocsolver_FOUND"), ...),
        ("if(rocblas_FOUND)", None, ("warning", "found-never-set")),
        ("if(Qt6_FOUND)", None, ("warning", "found-never-set")),
        ("if(Widgets_FOUND OR CODEC_FOUND OR OWN_FOUND OR hipblas_FOUND)", None, None),
        ("if(THREADS_FOUND AND Boost_system_FOUND AND ${name}_FOUND)", None, None),
        ("# if(hipblast_FOUND)", None, None),
        ("if(((A AND\n  hipblastl_FOUND)))", ("error", "hipblaslt_FOUND"), ...),
        ('message(":(")\nfind_package(Gadgets)\nif(Gadgets_FOUND)', None, None),
        ("if(hipblastl_FOUND)\nset(LIBS a hipblastl)", ("error", "hipblaslt_FOUND"), ...),
        (
            "if(hipblastl_FOUND)\nadd_definitions(hipblastl_FOUND)",
            ("error", "hipblaslt_FOUND"),
            ...,
        ),
        ("add_feature_info(lt hipblastl_FOUND why)", ("error", "hipblaslt_FOUND"), ...),
        ("set(HAS @hipblastl_FOUND@ @PACKAGE@_x_FOUND)", ("error", "hipblaslt_FOUND"), ...),
        ("if(HIPBLASLT_found)", ("warning", "hipblaslt_FOUND"), ...),
        ("find_package(ZLIB)\nif(ZLBI_FOUND)", ("warning", "ZLIB_FOUND"), ...),
        ("find_package(Eigen3 NO_MODULE)\nif(EIGEN3_FOUND)", ("warning", "Eigen3_FOUND"), ...),
        ("find_package(HIP)\nif(hip_FOUND)", ("warning", "HIP_FOUND"), ("error", "HIP_FOUND")),
        (
            "foreach(p Gadgets)\nfind_package(${p})\nif(Gagdets_FOUND)",
            ("error", "Gadgets_FOUND"),
            ...,
        ),
        ("foreach(p Gadgets)\nfind_package(${p})\nendforeach()\nif(Gadgets_FOUND)", None, None),
    ],
)
def test_a_found_variable_that_nothing_sets_is_reported(lint, test, alone, with_tree):
    for tree, expected in ((False, alone), (True, alone if with_tree is ... else with_tree)):
        assert summary(lint(cmake(test) | OPTIONAL, tree=tree)) == ([expected] if expected else [])


def test_a_cmakedefine_counts_as_a_test_of_its_variable(lint):
    files = {"new.h.in": "#cmakedefine01 hipblastl_FOUND\n"} | OPTIONAL
    assert summary(lint(files, tree=False)) == [("error", "hipblaslt_FOUND")]


def test_removing_a_search_whose_variable_is_still_tested_is_noted(tmp_path):
    test = numbered() + "if(rocblas_FOUND)\n"
    before = "find_package(rocblas)\n" + test
    write(tmp_path, {"tree/CMakeLists.txt": before, "p": diff("CMakeLists.txt", before, test)})
    outcome = patch_command(tmp_path, "lint", "p", "--tree=tree")
    assert outcome.codes == [("note", "found-never-set")]


def test_a_file_that_diff_only_mentions_is_reported(tmp_path):
    write(tmp_path, {"p": diff("a", "1\n", "2\n") + "Only in b/src: new.c\nOnly in b: a.orig\n"})
    (finding,) = patch_command(tmp_path, "lint", "p").findings
    assert (finding["code"], "mentions b/src/new.c, so" in finding["message"]) == ("only-in", True)


@pytest.mark.parametrize("search", ["(rocBLAS)", "(rocbals)"])
def test_misspelling_a_search_whose_variable_is_tested_is_an_error(tmp_path, search):
    before = "find_package(rocblas)\n" + numbered() + "if(rocblas_FOUND)\n"
    write(tmp_path, {"tree/CMakeLists.txt": before})
    write(tmp_path, {"p": diff("CMakeLists.txt", before, before.replace("(rocblas)", search))})
    outcome = patch_command(tmp_path, "lint", "p", "--tree=tree", expect=1)
    assert summary(outcome.findings) == [("error", "rocblas")]


@pytest.mark.parametrize(
    ("files", "alone", "with_tree"),
    [
        (
            guarded("#if defined(USE_HIPBLASLT)") | cmake("add_definitions(-DUSE_HIPBLASTL)"),
            ("error", "USE_HIPBLASLT"),
            ...,
        ),
        (
            guarded("#if USE_ROCBLAS")
            | cmake("target_compile_definitions(x PRIVATE USE_ROC_BLAS=1)"),
            ("error", "USE_ROCBLAS"),
            ...,
        ),
        (
            {"new.h": "#ifndef DEMO_NEW_H\n#define DEMO_NEW_HH\n#endif\n"},
            ("error", "DEMO_NEW_HH"),
            ...,
        ),
        (guarded("#if USE_ROCM\n#elif USE_ROCM\n#elif USE_ROCN"), ("warning", "USE_ROCM"), ...),
        (guarded("#if defined(__linux) || defined(__linux__)\n#elif __linux__"), None, None),
        (guarded("#ifdef sunos4\n#define SUNOS4"), None, None),
        (guarded("#define DEBUG\n\n\n\n#ifdef NDEBUG"), None, None),
        (guarded("#define S_ISLNK(m) 0\n\n\n\n#ifdef S_IFLNK"), None, None),
        (guarded("#define USE_GRAPHS 1\n#ifdef USE_GRPAHS"), ("error", "USE_GRAPHS"), ...),
        (guarded("#if HAVE_LT") | cmake("add_definitions(-DUSE_LT)"), ("warning", "USE_LT"), ...),
        ({"n.h": "#ifndef DEMO_H_\n#define DEMO_H\n#endif\n"}, ("warning", "DEMO_H"), ...),
        (guarded("#if USE_CBLAS") | cmake("set(F -DUSE_CUBLAS)"), ("warning", "USE_CUBLAS"), ...),
        (
            guarded("#if HAVE_STRLCAT") | cmake("set(F -DHAVE_STRLCPY)"),
            ("warning", "HAVE_STRLCPY"),
            ("error", "HAVE_STRLCPY"),
        ),
        (guarded('auto kernel = R"(\n#if A\n)";', end="int x;"), None, None),
        (guarded("#ifdef USE_FASTMATH"), None, ("warning", "USE_FAST_MATH")),
        (cmake("add_compile_definitions(ENABLE_TRACEING)"), None, ("error", "ENABLE_TRACING")),
        (cmake("add_compile_definitions(ENABLE_TRACING UNRELATED)"), None, None),
        (guarded("#if USE_FAST_MATH && HAVE_STRINGS_H && defined(__linux__)"), None, None),
        (guarded("#ifdef USE_API_V2") | cmake("add_definitions(-DUSE_API_V3)"), None, None),
        (guarded("#ifdef SET_BY_THE_USER /* USE_FASTMATH */"), None, None),
    ],
)
def test_a_mistyped_macro_is_reported(lint, files, alone, with_tree):
    for tree, expected in ((False, alone), (True, alone if with_tree is ... else with_tree)):
        assert summary(lint(files, tree=tree)) == ([expected] if expected else [])


@pytest.mark.parametrize("tree", [False, True])
@pytest.mark.parametrize(
    ("files", "line"),
    [
        (guarded("#if A", end="int x;"), 5),
        (guarded("#if A\n#if B\n#endif", end="// #endif"), 5),
        (guarded("int x;"), 22),
        ({"new.h": "#if A\n#else\n#else\n#endif\n"}, 3),
        ({"old.c": "#ifdef ENABLE_TRACING\nint trace = 1;\n"}, 3),
    ],
)
def test_an_unbalanced_if_is_reported_at_its_line(lint, files, line, tree):
    (finding,) = lint(files, tree=tree)
    assert (finding["severity"], finding["code"], finding["line"]) == (
        "error",
        "unbalanced-if",
        line,
    )


def test_a_lone_endif_is_only_a_warning_without_the_tree(lint):
    files = {"gemm.cpp": numbered() + "#endif\n"}
    assert summary(lint(files, tree=False)) == [("warning", "unbalanced-if")]
    assert summary(lint(files, tree=True)) == [("error", "unbalanced-if")]


@pytest.mark.parametrize(
    ("files", "is_flagged"),
    [
        (cmake('set(LIST "gfx90a;gfx942:xnack-")'), True),
        (cmake("set(AMDGPU_TARGETS gfx1100)"), True),
        (cmake("set(CMAKE_CUDA_ARCHITECTURES 80;90-real)"), True),
        (cmake("set(FLAGS -arch=sm_80 -arch=sm_90a)"), True),
        (cmake("set(CMAKE_CUDA_ARCHITECTURES native)"), False),
        ({"a.py": 'ARCHS = [\n "gfx90a",\n "gfx1030",\n]\n'}, True),
        (cmake("# gfx90a and gfx942", "if(arch STREQUAL gfx90a)"), False),
        (guarded("#if defined(__gfx90a__) || defined(__gfx942__)"), False),
        ({"README.md": "Runs on gfx90a and gfx942.\n"}, False),
    ],
)
def test_hard_coded_architecture_lists_are_reported(lint, files, is_flagged):
    expected = [("warning", "hard-coded-archs")] if is_flagged else []
    assert summary(lint(files, tree=False)) == expected


def test_debian_rules_apply_only_to_a_series_in_debian_patches(tmp_path):
    change = diff("a", "1\n", "2\n")
    series = {
        "dep3.patch": f"Description: x\nOrigin: upstream\n{change}",
        "mail.patch": f"From: A <a@example.org>\nSubject: x\n\n{change}",
        "bare.patch": f"Description: <short summary>\nAutor: A\n{change}",
        "level.patch -p0": f"Description: x\nAuthor: A\n{change}+left over\n",
    }
    for directory in ("debian/patches", "elsewhere"):
        write_series(tmp_path / directory, series)
        write(tmp_path / directory, {"sub/lost": change, "off.patch": change, "README": "Hello\n"})
        write(tmp_path / directory, {"series": "\n".join([*series, "#off.patch"])})
    everywhere = {
        ("level.patch", "warning", "stray-lines"),
        ("off.patch", "note", "not-in-series"),
        ("sub/lost", "warning", "not-in-series"),
    }
    debian = {
        ("bare.patch", "warning", "dep3-missing"),
        ("level.patch", "warning", "dpkg-source-refuses"),
    }
    for directory, expected in (("elsewhere", everywhere), ("debian/patches", everywhere | debian)):
        outcome = patch_command(tmp_path, "lint", directory)
        assert {
            (finding["patch"], finding["severity"], finding["code"]) for finding in outcome.findings
        } == expected
    assert outcome.codes.count(("warning", "dep3-missing")) == 2
    assert list(outcome.statuses.values()) == ["clean", "clean", "warning", "warning"]


def test_a_search_after_a_byte_order_mark_counts(lint):
    files = {"new.cmake": "\ufefffind_package(Gadgets)\nif(Gadgets_FOUND)\n"}
    assert lint(files, tree=True) == []


@pytest.mark.parametrize("start", ['  the end of a string")', "  A OR (B AND C))"])
def test_a_hunk_that_starts_inside_a_cmake_command_is_still_read(tmp_path, start):
    before = f"{start}\nfind_package(Gadgets)\n"
    after = f'{before}if(Gagdets_FOUND)\n  message("found")\n'
    write(tmp_path, {"p": diff("CMakeLists.txt", before, after)})
    outcome = patch_command(tmp_path, "lint", "p", expect=1)
    assert summary(outcome.findings) == [("error", "Gadgets_FOUND")]
