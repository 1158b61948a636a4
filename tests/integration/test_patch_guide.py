"""Follows docs/guides/patch-series.md, command by command."""

import os
import shutil
import sys
from pathlib import Path

from support.console import follow
from support.patching import GIT_ENVIRONMENT, diff, write, write_series

CMAKE = "cmake_minimum_required(VERSION 3.25)\nproject(demo)\n{}" + "# More.\n" * 8
CMAKE += "add_library(demo src/demo.cpp)\nadd_subdirectory(third_party/blas)\n"
OLD = {
    "CMakeLists.txt": CMAKE.format(""),
    "src/tile.h": "#pragma once\nconstexpr int kTile = 64;\nconstexpr int kWaves = 4;\n",
    "src/size.cpp": "int size;\n",
    "src/version.cpp": "auto built = __DATE__;\n",
}
NEW = OLD | {
    "CMakeLists.txt": CMAKE.format("find_package(hipblaslt REQUIRED)\n"),
    "src/tile.h": OLD["src/tile.h"].replace("64", "128"),
    "src/size.cpp": "long size;\n",
}
PATCHES = {
    "reproducible.patch": ("src/version.cpp", "__DATE__", '""'),
    "system-blas.patch": (
        "CMakeLists.txt",
        "add_subdirectory(third_party/blas)",
        "find_package(BLAS)",
    ),
    "fix-overflow.patch": ("src/size.cpp", "int", "long"),
    "tile-size.patch": ("src/tile.h", "64", "32"),
}
# What the packager types in the two files.
EDITOR = r"""#!/bin/sh
sed -i -e '/^<<<<<<</,/^=======/d' -e '/^>>>>>>>/d' \
  -e 's/t REQUIRED)/t)\nif(hipblast_FOUND)\n  add_compile_definitions(USE_LT)\nendif()/' "$1"
"""


def test_the_patch_guide_prints_what_it_shows(tmp_path):
    header = "Description: A change\nAuthor: Packager <packager@example.org>\n"
    series = {
        name: header + diff(file, OLD[file], OLD[file].replace(old, new))
        for name, (file, old, new) in PATCHES.items()
    }
    write_series(write(tmp_path / "demo-1.0", OLD) / "debian/patches", series)
    write(tmp_path / "upstream/demo-1.1", NEW)
    shutil.make_archive(tmp_path / "demo-1.1", "gztar", tmp_path / "upstream", "demo-1.1")
    (write(tmp_path, {"editor": EDITOR}) / "editor").chmod(0o755)
    environment = {
        **os.environ,
        **GIT_ENVIRONMENT,
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "EDITOR": str(tmp_path / "editor"),
        "DEBEMAIL": "packager@example.org",
        "HIPSHIP_CACHE": str(tmp_path / "cache"),
    }

    follow("guides/patch-series.md", tmp_path, environment)

    tree = tmp_path / "demo-1.1"
    assert (tree / "src/tile.h").read_text() == OLD["src/tile.h"].replace("64", "32")
    assert "if(hipblaslt_FOUND)" in (tree / "CMakeLists.txt").read_text()
    assert (tree / "debian/patches/reproducible.patch").read_text() == series["reproducible.patch"]
