"""`gemm-core export`: writes tuned choices for other libraries, or as C kernels."""

import argparse
import json
import sys
from pathlib import Path

from gemm_core._errors import InputError
from gemm_core._files import write_atomically
from gemm_core._terminal import printable
from gemm_core.cli.tune import add_type_arguments
from gemm_core.export import kernels, libraries
from gemm_core.shapes import Shape, read_shapes
from gemm_core.tune import output_file, tuning_file
from gemm_core.tune.triton_config import Config, check_configs, config_from_yaml, target_for
from gemm_core.tune.tuning_file import TuningEntry

_FORMATS = {
    "hipblaslt": "for HIPBLASLT_TUNING_OVERRIDE_FILE",
    "rocblas": "for ROCBLAS_TENSILE_GEMM_OVERRIDE_PATH",
    "tunableop": "for PYTORCH_TUNABLEOP_FILENAME",
    "yaml": "for tune_gemm.py, with the best Triton configs",
    "kernel": "a directory of Triton code objects, C launchers and a CMake file",
}


# fmt: off
def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("format", choices=_FORMATS, help="; ".join(map(": ".join, _FORMATS.items())))
    add("files", nargs="*", type=Path, metavar="FILE",
        help="tuning files (default: the user's); for kernel, also tune_gemm.py's YAML")
    add("-o", "--o", "--output", dest="output", type=Path,
        help="the file to write (default: standard output); for kernel, a directory")
    add("--device", help="use the entries whose GPU's name has this text, such as gfx942")
    add("--force", action="store_true", help="replace existing files")
    add("--json", action="store_true", help="print one JSON object")
    add("--arch", help="for kernel: compile for this GPU, which need not be present")
    add("--torch-version", metavar="X.Y.Z", help="for tunableop (default: the installed one)")
    add("--validators", type=Path, metavar="FILE",
        help="for tunableop: copy the validators from a results file that PyTorch wrote")
    add_type_arguments(parser)
# fmt: on


def _text(arguments: argparse.Namespace, notes: list[str]) -> str:
    entries = tuning_file.read_merged(arguments.files, notes).entries
    if arguments.format == "yaml":
        entries = _of_device(entries, arguments.device)
        for entry in entries:
            if not entry.triton_config:
                notes.append(f"{entry.shape} has no Triton config")
        return output_file.text_of(map(output_file.line_of, entries)).decode()
    entries = _of_one_setup(entries, arguments.device, notes)
    if arguments.format == "hipblaslt":
        return libraries.hipblaslt_overrides(entries, notes)
    if arguments.format == "rocblas":
        return libraries.rocblas_overrides(entries, notes)
    validators = libraries.tunableop_validators(
        entries[0], arguments.torch_version, arguments.validators
    )
    return libraries.tunableop_results(entries, validators, notes)


def _kernel_files(arguments: argparse.Namespace, notes: list[str]) -> dict[str, bytes]:
    """Return the files that `gemm-core export kernel` writes, as contents by file name."""
    tuned = [path for path in arguments.files if tuning_file.is_tuning_file(path)]
    tunings = tuning_file.read_merged(tuned, notes)
    entries = _of_one_setup(tunings.entries, arguments.device, notes) if tuned else []
    if not (arch := arguments.arch or (entries and entries[0].arch)):
        raise InputError("a YAML file names no GPU: give --arch")
    configs: dict[Shape, Config | None] = {entry.shape: entry.triton_config for entry in entries}
    if others := [path for path in arguments.files if path not in tuned]:
        types = {"dtype_a": arguments.dtype_a, "dtype_b": arguments.dtype_b}
        shapes, remarks = read_shapes(others, **types, dtype_d=arguments.dtype_c)
        check_configs(shapes)
        notes += remarks
        entries = [entry for entry in entries if entry.shape not in shapes]
        configs |= {shape: config_from_yaml(shape.config) for shape in shapes}
    if not any(configs.values()):
        raise InputError("no shape has a Triton config; tune on a GPU, with Triton installed")
    notes += [f"{shape} has no Triton config" for shape, config in configs.items() if not config]

    target = target_for(arch)
    exports = []
    for entry in entries:
        if (config := entry.triton_config) and (
            kernel := kernels.stored_kernel(entry, tunings.code, target)
        ):
            exports.append(kernels.ExportedKernel(entry.shape, config, kernel))
            del configs[entry.shape]
    wanted = {shape.for_arch(target.arch): config for shape, config in configs.items() if config}
    return kernels.launcher_files(exports + kernels.compiled(wanted, target, notes), target)


def run(arguments: argparse.Namespace) -> int:
    arguments.files = arguments.files or [tuning_file.default_path()]
    output, text, notes = arguments.output, "", list[str]()
    if arguments.format != "kernel":
        text = _text(arguments, notes)
        files = {output: text.encode(errors="backslashreplace")} if output else {}
    elif output:
        files = {output / name: data for name, data in _kernel_files(arguments, notes).items()}
    else:
        raise InputError("kernels need an output directory: give -o")
    for path, data in files.items():
        if any(path.exists() and path.samefile(source) for source in arguments.files):
            raise InputError(f"{path} is an input, and cannot be overwritten")
        if path.is_file() and not arguments.force and path.read_bytes() not in (b"", data):
            raise InputError(f"{path} already exists; --force replaces it")
    for path, data in files.items():
        write_atomically(path, data)
    if arguments.json:
        report = {"files": list(map(str, files)), "text": text or None, "notes": notes}
        print(json.dumps(report, indent=2))
        return 0
    for note in notes:
        print(printable(note), file=sys.stderr)
    print("".join(f"wrote {path}\n" for path in files) or text, end="")
    return 0


def _of_device(entries: list[TuningEntry], device: str | None) -> list[TuningEntry]:
    """Return the tuning results whose GPU name contains --device. Raises InputError if none do."""
    chosen = [entry for entry in entries if (device or "").lower() in entry.device.lower()]
    if not chosen:
        devices = "; ".join(sorted({entry.device for entry in entries})) or "nothing"
        raise InputError(f"there is no entry{f' for {device}' if device else ''}; tuned: {devices}")
    return chosen


def _of_one_setup(
    entries: list[TuningEntry], device: str | None, notes: list[str]
) -> list[TuningEntry]:
    """Return one GPU's tuning results, for only the library versions most recently tuned."""
    chosen = _of_device(entries, device)
    if len(devices := sorted({entry.device for entry in chosen})) > 1:
        raise InputError(f"choose one with --device: {'; '.join(devices)}")
    latest = [entry for entry in chosen if entry.all_libraries == chosen[0].all_libraries]
    if older := len(chosen) - len(latest):
        notes.append(f"left out {older} entries that were tuned with other library versions")
    return latest
