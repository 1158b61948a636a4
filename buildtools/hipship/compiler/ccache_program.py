"""Makes ccache return exactly the object that the compiler would make.

ccache starts this program in place of the preprocessor and of the compiler. It runs in the SDK,
under any Python 3.8 or later, so it imports nothing from hipship.

    ccache_program.py preprocess|compile PARENTS_PID COMPILER ARGUMENT...

Neither of ccache's own modes is enough. The direct mode misses a new header that hides another.
The preprocessor's output lacks columns, macros and the checksums that debug information holds.
"""

from __future__ import annotations

import hashlib
import os
import re
import sys

# These drivers choose passes and flags that no command line shows.
_DRIVERS = ("hipcc", "nvcc")
_LINE_MARKER = re.compile(rb'\n# \d+ "(.*)"')
# Only the assembler reads such a file, so its name may be built from pieces.
_ASSEMBLER_INCLUDE = re.compile(rb'\.(?:incbin|include(?:\s|\\t)*\\?")', re.IGNORECASE)
_DIRECTORY_OF_INPUTS = re.compile(
    r"(?:--\w+-device-lib-path|-fprofile-[\w-]*use|-fprebuilt-module-path)=(.+)"
)
_COMPILER_VARIABLE = re.compile(
    r"CCC_\w+|ROCM_PATH|HIP_PATH|HIP_DEVICE_LIB_PATH|OFFLOAD_BUNDLER_\w+|COMPRESSED_BUNDLE_\w+"
)
# The random names of CMake's try_compile and of Conan's build directories.
_RANDOM_NAME = re.compile(r"TryCompile-\w+|cmTC_\w+|conan-home/p/b/[\w.+-]+")


def preprocess(command: list[str], original: list[str]) -> int:
    """Print the preprocessed source for ccache to hash, plus a hash of the flags and inputs.

    Return an exit status. A non-zero one makes ccache run the compiler and store nothing.
    """
    original = _with_response_files(original)
    if not _is_plain_compiler(command[0]) or any(word.endswith("=native") for word in original):
        return 1
    # Older versions of ccache name a file, and pass a flag that compresses the text.
    command = [word for word in command if word != "--offload-compress"]
    is_to_file = "-o" in command
    if is_to_file:
        output = command[command.index("-o") + 1]
    else:
        output = f"{os.environ['CCACHE_TEMPDIR']}/hipship-{os.urandom(8).hex()}.i"
        command += ["-o", output]
    if os.spawnv(os.P_WAIT, command[0], [*command, "-dD"]):
        return 1
    text = b"\n" + _read(output)
    os.unlink(output)
    included = _included(text)
    # GCC compiles with a precompiled header that its preprocessor passed over.
    if _ASSEMBLER_INCLUDE.search(text) or any(os.path.exists(f"{file}.gch") for file in included):
        return 1
    text += f"\n// {_digest(command, original, included)}\n".encode()
    with open(output if is_to_file else sys.stdout.fileno(), "wb") as stream:
        stream.write(text)
    return 0


def _is_plain_compiler(path: str) -> bool:
    with open(path, "rb") as stream:
        return stream.read(4) == b"\x7fELF" and not os.path.basename(path).startswith(_DRIVERS)


def _digest(command: list[str], original: list[str], included: list[str]) -> str:
    """Hash a compiler command with its directory, its environment and each file that it reads."""
    variables = sorted(name for name in os.environ if _COMPILER_VARIABLE.fullmatch(name))
    words = [os.getcwd(), *original, *(f"{name}={os.environ[name]}" for name in variables)]
    described = _RANDOM_NAME.sub("", "\0".join(words))
    if base := os.environ.get("CCACHE_BASEDIR"):
        described = described.replace(os.path.realpath(base), "").replace(base, "")
    digest = hashlib.sha256(os.fsencode(described))
    for file in dict.fromkeys([*included, *_named_by_flags(command)]):
        if os.path.isfile(file):
            digest.update(hashlib.sha256(_read(file)).digest())
    return digest.hexdigest()


def _included(text: bytes) -> list[str]:
    """Return the files that the preprocessor read, for the host or for any architecture."""
    names = dict.fromkeys(_LINE_MARKER.findall(text))
    return [os.fsdecode(name.decode("unicode_escape").encode("latin-1")) for name in names]


def _named_by_flags(command: list[str]) -> list[str]:
    """Return the possible input paths in compiler flags, such as a profile, plugin or bitcode."""
    files = []
    for word in command[1:]:
        files += [word, *re.split("[=,]", word)]
        if (match := _DIRECTORY_OF_INPUTS.fullmatch(word)) and os.path.isdir(match[1]):
            files += [os.path.join(match[1], name) for name in sorted(os.listdir(match[1]))]
    return files


def _with_response_files(words: list[str]) -> list[str]:
    """Return the arguments, with each @FILE followed by the arguments in that file."""
    expanded = []
    for word in words:
        expanded.append(word)
        if word.startswith("@") and os.path.isfile(word[1:]):
            expanded += _with_response_files(os.fsdecode(_read(word[1:])).split())
    return expanded


def _original_arguments(ccache: str) -> list[str]:
    """Return the compiler's arguments as the build gave them, before ccache changed them."""
    words = os.fsdecode(_read(f"/proc/{ccache}/cmdline")).split("\0")[:-1]
    # The command may also be a link to ccache that has the compiler's name.
    while os.path.basename(words[0]) == "ccache" or re.match(r"\w+=", words[0]):
        del words[0]
    return words[1:]


def _read(file: str) -> bytes:
    with open(file, "rb") as stream:
        return stream.read()


def main(step: str, parent: str, *command: str) -> None:
    # The compiler may be a wrapper that calls ccache again.
    for name in ("CCACHE_PREFIX", "CCACHE_PREFIX_CPP"):
        os.environ.pop(name, None)
    if step == "preprocess":
        sys.exit(preprocess(list(command), _original_arguments(parent)))
    # A ccache that gives up becomes this program, with the build's own command.
    is_for_ccache = os.path.realpath(f"/proc/{parent}/exe").endswith("/ccache")
    # clang names symbols by a hash of its command line. Only where each build has another path
    # is ccache's command better, since its paths are relative.
    if is_for_ccache and not os.environ.get("CCACHE_BASEDIR"):
        command = (command[0], *_original_arguments(parent))
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
