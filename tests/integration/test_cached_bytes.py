"""After any edit to a source tree, a cached build has the bytes of one with --no-cache.

Each edit has a translation unit of its own, so one build tries them all and none hides another.
"""

import difflib
import os
import random
import shutil
from pathlib import Path

import pytest

from support.command import Hipship
from support.packagers import Packager

ARCHS = ("gfx90a", "gfx1100")
HOST = "!defined(__HIP_DEVICE_COMPILE__)"
RECIPE = f"""\
[package]
name = "scale"
patches = "patches"
[matrix]
archs = {list(ARCHS)}
"""
CMAKE = """\
cmake_minimum_required(VERSION 3.25)
project(scale VERSION 1.0 LANGUAGES C CXX HIP)
file(GLOB units units/*)
add_library(scale SHARED ${units})
target_include_directories(scale PRIVATE first second)
target_compile_options(scale PRIVATE -g3 $<$<COMPILE_LANGUAGE:HIP>:-nogpuinc -fdebug-macro>)
file(GLOB settings settings/*.cmake)
foreach(file IN LISTS settings)
  include(${file})
endforeach()
install(TARGETS scale DESTINATION lib/scale)
"""
# HIP's headers would take most of the time.
KERNEL = """\
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
__attribute__((global)) void kernel() {}
"""

# Each edit gives a unit's text, the other files before, and those that change. None removes one.
# NAME is the unit's name, UNIT its path, and OLD and NEW are numbers of one length.
INCLUDING = '#include "NAME.h"\nDATA int NAME = VALUE;'
OLD, NEW = "#define VALUE OLD\n", "#define VALUE NEW\n"
ASKING = '#if __has_include("NAME.h")\n#define {0} NEW\n#else\n#define {0} OLD\n#endif\n'
PROPERTY = "set_source_files_properties(UNIT PROPERTIES {})\n"
EDITS = {
    "shadow": (INCLUDING, {"second/NAME.h": OLD}, {"first/NAME.h": NEW}),
    "uncover": (INCLUDING, {"first/NAME.h": OLD, "second/NAME.h": NEW}, {"first/NAME.h": None}),
    "rename": (
        INCLUDING,
        {"second/NAME.h": OLD, "first/NAME.off": NEW},
        {"first/NAME.off": None, "first/NAME.h": NEW},
    ),
    "same_size_and_date": (INCLUDING, {"first/NAME.h": OLD}, {"first/NAME.h": NEW}),
    "has_include": (ASKING.format("VALUE") + "DATA int NAME = VALUE;", {}, {"first/NAME.h": OLD}),
    "has_no_include": (
        ASKING.format("VALUE") + "DATA int NAME = VALUE;",
        {"first/NAME.h": OLD},
        {"first/NAME.h": None},
    ),
    "unused_macro": (ASKING.format("UNUSED") + "DATA int NAME = 1;", {}, {"first/NAME.h": OLD}),
    "columns": (
        '#include "NAME.h"',
        {"first/NAME.h": "DATA int NAME(int x) { return x  *  x; }\n"},
        {"first/NAME.h": "DATA int NAME(int x) { return x *    x; }\n"},
    ),
    "comment": (
        '#include "NAME é.h"',
        {"first/NAME é.h": "DATA int NAME = 1; // OLD\n"},
        {"first/NAME é.h": "DATA int NAME = 1; // NEW\n"},
    ),
    "unused_definition": (
        "DATA int NAME = 1;",
        {"settings/NAME.cmake": PROPERTY.format("COMPILE_DEFINITIONS UNUSED=OLD")},
        {"settings/NAME.cmake": PROPERTY.format("COMPILE_DEFINITIONS UNUSED=NEW")},
    ),
    "prefix_map": (
        "DATA int NAME = 1;",
        {"settings/NAME.cmake": PROPERTY.format("COMPILE_OPTIONS -fdebug-prefix-map=/build=OLD")},
        {"settings/NAME.cmake": PROPERTY.format("COMPILE_OPTIONS -fdebug-prefix-map=/build=NEW")},
    ),
}
HOST_EDITS = {
    "incbin": (
        '#define TEXT(x) #x\n__asm__(".section .rodata\\n.incbin\\t" TEXT("NAME.bin") "\\n.text");',
        {
            "first/NAME.bin": "OLD\n",
            "settings/NAME.cmake": PROPERTY.format(
                "COMPILE_OPTIONS -Wa,-I${CMAKE_SOURCE_DIR}/first"
            ),
        },
        {"first/NAME.bin": "NEW\n"},
    ),
}
HIP_EDITS = {
    "file_of_a_flag": (
        "DATA int NAME = 1;",
        {
            "first/NAME.cfg": "fun:OLD\n",
            "settings/NAME.cmake": PROPERTY.format(
                "COMPILE_OPTIONS -fprofile-list=${CMAKE_SOURCE_DIR}/first/NAME.cfg"
            ),
        },
        {"first/NAME.cfg": "fun:NEW\n"},
    ),
}
UNTOUCHED = (INCLUDING, {"second/NAME.h": OLD}, {"second/NAME.unused": NEW})


class Project:
    def __init__(self, directory, seed):
        self.directory, self._random = directory, random.Random(seed)
        self._changes = {}
        shutil.copytree(Path(__file__).parent / "projects/scale/debian", directory / "debian")
        self._write({"hipship.toml": RECIPE, "CMakeLists.txt": CMAKE, "patches/series": ""})
        self._write({"units/kernel.hip": KERNEL})

    def add_unit(self, name, edit, only_for):
        """`only_for` is a host language, or the one pass of a HIP file that sees the code."""
        suffix, condition, data = only_for, "1", ""
        if only_for in ARCHS:
            suffix, condition = "hip", f"defined(__{only_for}__)"
            data = "__attribute__((device, used))"
        elif only_for == "hip":
            condition = HOST
        unit, name = f"units/{name}_{only_for}.{suffix}", f"{name}_{only_for}"
        old, new = self._random.sample(range(1000, 10000), 2)
        words = {"NAME": name, "UNIT": unit, "DATA": data, "OLD": old, "NEW": new}

        def filled(text):
            for word, value in words.items():
                text = text and text.replace(word, str(value))
            return text

        text, before, after = edit
        before = {unit: f"#if {condition}\n{text}\n#endif\n", **before}
        self._write({filled(file): filled(text) for file, text in before.items()})
        self._changes[unit] = {filled(file): filled(text) for file, text in after.items()}
        return unit

    def edit(self):
        """Make each unit's change, in the files or as a patch."""
        for unit, files in self._changes.items():
            if self._random.random() < 0.5 or not "".join(files).isascii():
                self._write(files)
                continue
            patch = f"{Path(unit).stem}.patch"
            diffs = "".join(self._diff(name, text) for name, text in files.items())
            self._write({f"patches/{patch}": f"Description: Edit {unit}\n{diffs}"})
            with (self.directory / "patches/series").open("a") as series:
                series.write(f"{patch}\n")
        self._random.choice(sorted(self.directory.glob("second/*"))).chmod(0o755)

    def _diff(self, name, text):
        file = self.directory / name
        old = file.read_text().splitlines(True) if file.exists() else []
        names = f"a/{name}" if old else "/dev/null", f"b/{name}" if text else "/dev/null"
        return "".join(difflib.unified_diff(old, (text or "").splitlines(True), *names))

    def _write(self, files):
        for name, text in files.items():
            file = self.directory / name
            file.parent.mkdir(exist_ok=True)
            if text is None:
                file.unlink()
            else:
                file.write_text(text)
                os.utime(file, (1e9, 1e9))


def built(hipship, *arguments, **options):
    (cell,) = hipship("build", *arguments, "--json", **options).json["cells"]
    files = {Path(file).name: Path(file).read_bytes() for file in cell["artifacts"]}
    return files, set(cell["compiled"])


# These SDKs have the oldest and the newest clang and ccache. A deb's host code is GCC's.
@pytest.mark.parametrize(
    ("rocm", "kind", "seed"),
    [("7.2", "wheel", 1), pytest.param("5.7", "deb", 2, marks=pytest.mark.nightly)],
)
def test_a_cached_build_has_the_bytes_of_an_uncached_one(new_cache, tmp_path, rocm, kind, seed):
    project, choose = Project(tmp_path, seed), random.Random(seed).choice
    edited = set()
    for name, edit in EDITS.items():
        edited.add(project.add_unit(name, edit, choose(["c", "cpp"])))
        edited.add(project.add_unit(name, edit, choose([*ARCHS, *ARCHS, "hip"])))
    for name, edit in HOST_EDITS.items():
        edited.add(project.add_unit(name, edit, choose(["c", "cpp"])))
    for name, edit in HIP_EDITS.items():
        edited.add(project.add_unit(name, edit, "hip"))
    for only_for in ("c", "cpp", *ARCHS):
        project.add_unit("untouched", UNTOUCHED, only_for)

    hipship, cell = Hipship(new_cache(), tmp_path), ("--rocm", rocm, "--format", kind)
    before, _ = built(hipship, *cell)
    project.edit()
    cached, compiled = built(hipship, *cell)
    assert compiled == edited
    fresh, _ = built(hipship, *cell, "--no-cache")
    assert [name for name in fresh if fresh[name] != cached[name]] == []
    assert fresh != before


# Each is a set-up, a command that makes a.o, and a change. $RUN is the launcher, or nothing.
SHADOWING = "$RUN cc -Ifirst -Isecond -MD -c a.c", "echo '#define VALUE 2' > first/a.h"
SITUATIONS = {
    "a user's variables": (
        "export CCACHE_DIRECT=1 CCACHE_DEPEND=1",
        *SHADOWING,
    ),
    "a user's settings": (
        "printf 'direct_mode=true\\ndepend_mode=true\\n' > $CCACHE_DIR/ccache.conf",
        *SHADOWING,
    ),
    "a project's own call of ccache": ("RUN=ccache", *SHADOWING),
    "a link to ccache": (
        'mkdir bin; ln -s /usr/bin/ccache bin/cc; RUN="env PATH=$PWD/bin:/usr/bin"',
        *SHADOWING,
    ),
    "a compiler that is a script": (
        "printf '#!/bin/sh\\nexec cc $(cat flags) \"$@\"' > wrapper; chmod +x wrapper; >flags",
        "$RUN ./wrapper -Isecond -c a.c",
        "echo -O2 > flags",
    ),
    "assembly with an include": (
        "echo '.include \"a.inc\"' > a.s; echo .byte 1 > a.inc",
        "$RUN cc -c a.s",
        "echo .byte 2 > a.inc",
    ),
    "a precompiled header": (
        "echo 'int f() { return VALUE; }' > a.c; clang second/a.h -o a.pch",
        "$RUN clang -Xclang -include-pch -Xclang a.pch -c a.c",
        "echo '#define VALUE 2' > second/a.h; clang second/a.h -o a.pch",
    ),
    "GCC's precompiled header": (
        "echo '#define ONE 1' > b.h; echo '#define VALUE ONE' > second/a.h; "
        "cc -include b.h second/a.h",
        "$RUN cc -Isecond -w -c a.c",
        "echo '#define ONE 2' > b.h; cc -include b.h second/a.h",
    ),
    "a directory of modules": (
        "echo 'import m; int f() { return v; }' > a.cpp; module() { "
        'echo "export module m; export constexpr int v = $1;" > m.cppm; '
        "clang++ -std=c++20 --precompile m.cppm -o first/m.pcm; }; module 1",
        "$RUN clang++ -std=c++20 -fprebuilt-module-path=first -c a.cpp",
        "module 2",
    ),
    "a response file": (
        "echo @inner > flags; echo -fdebug-prefix-map=/build=/one > inner",
        "$RUN cc -g -Isecond @flags -c a.c",
        "echo -fdebug-prefix-map=/build=/two > inner",
    ),
    "an embedded file": (
        "printf 'char a[] = {\\n#embed \"a.bin\"\\n};' > a.c; echo 1 > a.bin",
        "$RUN clang -w -c a.c",
        "echo 2 > a.bin",
    ),
    "the date": (
        "echo 'char a[] = __DATE__;' > a.c; export SOURCE_DATE_EPOCH=1000000000",
        "$RUN cc -c a.c",
        "SOURCE_DATE_EPOCH=1100000000",
    ),
    "another directory": ("", "$RUN cc -g -Isecond -c a.c", "cp -a . ../other; cd ../other"),
}


@pytest.mark.parametrize("situation", SITUATIONS)
def test_no_way_of_calling_ccache_gives_a_stale_object(hipship, tmp_path, situation):
    set_up, command, change = SITUATIONS[situation]
    (directory := tmp_path / "build").mkdir()
    # Only the older tools miss a module's change by themselves.
    rocm = "5.7" if "modules" in situation else "7.2"
    Packager(hipship.cache, hipship.cwd, rocm, directory).run(
        f"""
        mkdir -p work/first work/second && cd work && RUN=$CMAKE_C_COMPILER_LAUNCHER
        PATH=$PATH:$(echo /usr/lib/llvm-*/bin)
        printf '#include "a.h"\\nint f() {{ return VALUE; }}\\n' > a.c
        echo '#define VALUE 1' > second/a.h
        {set_up}
        # ccache's direct mode leaves out files that were written a moment ago.
        sleep 0.2
        {command}; mv a.o /build/before.o
        {change}
        {command}; mv a.o /build/cached.o
        RUN=; {command}; mv a.o /build/fresh.o
        """
    )
    before, cached, fresh = (directory / f"{name}.o" for name in ("before", "cached", "fresh"))
    assert before.read_bytes() != cached.read_bytes() == fresh.read_bytes()
