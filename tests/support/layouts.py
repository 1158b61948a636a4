"""Made-up ROCm trees. Their libraries are empty files."""

import json

RUNTIME = ["{lib}/libamdhip64.so.7.2.1", "{lib}/libamdhip64.so.7 -> libamdhip64.so.7.2.1"]
DEVELOPMENT = [
    "{lib}/libamdhip64.so -> libamdhip64.so.7",
    "{lib}/cmake/hip/hip-config.cmake",
    "{lib}/cmake/hip-lang/hip-lang-config.cmake",
    "include/hip/hip_runtime.h",
]
COMPILER = ["{llvm}/bin/clang++", "{llvm}/lib/clang/22/lib/amdgcn/bitcode/ocml.bc"]


def make_tree(prefix, *entries, lib="lib", llvm="lib/llvm"):
    """Create files and links. An entry is `file`, `file = text` or `link -> target`."""
    for entry in entries:
        name, _, text = entry.partition(" = ")
        name, _, target = name.format(lib=lib, llvm=llvm).partition(" -> ")
        (prefix / name).parent.mkdir(parents=True, exist_ok=True)
        if target:
            (prefix / name).symlink_to(target)
        else:
            (prefix / name).write_text(text)
    return prefix


def make_amd(prefix, release, *more):
    version = f".info/version = {release}-128\n"
    return make_tree(prefix, version, *RUNTIME, *DEVELOPMENT, *COMPILER, *more)


def spack_spec(*hashes):
    return ".spack/spec.json = " + json.dumps({"spec": {"nodes": [{"hash": h} for h in hashes]}})
