"""`hipship doctor`."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer

from hipship.cli import findings, options
from hipship.cli.audit import read_archs
from hipship.doctor.diagnose import ANSWERS, Diagnosis, consult, sdk_named, target_named
from hipship.doctor.environment import examine
from hipship.doctor.machine import MachineInfo
from hipship.rocm.architectures import is_nvidia
from hipship.util.errors import BadInputError


def command(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]…",
            parser=options.path,
            help="Anything that audit reads. Without one, the machine is described.",
            show_default=False,
        ),
    ] = None,
    arch: Annotated[
        list[str] | None,
        typer.Option(metavar="A", help="Another machine's GPU, or a list of them. Repeats."),
    ] = None,
    rocm: Annotated[
        str | None,
        typer.Option(metavar="V|DIR", help="AMD's release of this version, or the ROCm in DIR."),
    ] = None,
    sdk: Annotated[
        str | None, typer.Option(metavar="NAME", help="An installed SDK, in place of --rocm.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Describe this machine's GPUs and ROCm, or say whether a file runs here or elsewhere."""
    machine, archs = MachineInfo(os.environ), read_archs("--arch", arch)
    if any(map(is_nvidia, archs)):
        raise BadInputError("--arch: doctor judges AMD's GPUs only", "audit lists NVIDIA's code.")
    if rocm is not None and sdk is not None:
        raise BadInputError("--rocm and --sdk both name a ROCm: give one")
    if files:
        target = None if rocm is None else target_named(rocm)
        target = target if sdk is None else sdk_named(options.open_cache(), sdk)
        verdicts, found = consult(files, archs, target, machine, options.open_cache())
        worst = max((each.verdict for each in verdicts), key=ANSWERS.index)
        document = {"verdict": worst, "verdicts": list(map(asdict, verdicts))}
        by_path = groupby(verdicts, lambda verdict: verdict.path)
        lines = [line for path, its in by_path for line in (path, *map(_verdict_line, its))]
    elif archs or rocm is not None or sdk is not None:
        raise BadInputError("--arch, --rocm and --sdk describe a machine for a FILE: name one")
    else:
        document, found = examine(machine)
        lines = list(_machine_lines(document))
    if not as_json:
        print("\n".join(map(findings.one_line, lines)), end="\n\n")
        findings.print_findings(found)
    findings.end(found, document if as_json else None)


def _verdict_line(verdict: Diagnosis) -> str:
    where = f"{f'on {verdict.arch} ' if verdict.arch else ''}with {verdict.rocm}"
    where += f" (its build for {verdict.build})" if verdict.build else ""
    return {
        "runs": f"  runs {where}",
        "runs-without": f"  runs {where}, without {', '.join(verdict.without)}",
        "unknown": f"  may or may not run {where}: {verdict.reason}",
        "fails": f"  fails {where}: {verdict.reason}",
    }[verdict.verdict]


def _machine_lines(facts: Mapping[str, Any]) -> Iterator[str]:
    yield "GPUs"
    yield from [f"  {gpu['arch']:10}{gpu['reason'] or 'usable'}" for gpu in facts["gpus"]] or [
        "  none"
    ]
    yield f"  {facts['kfd']['reason'] or '/dev/kfd opens'}"
    yield from ("", "ROCm")
    for each in facts["installations"]:
        taken = "; the loader takes it" if each["taken"] else ""
        origin = f"{each['layout']} layout, found by {each['source']}{taken}"
        yield f"  {each['release'] or 'unknown version'} in {each['path']} ({origin})"
        for name, library in each["libraries"].items():
            kernels = " ".join(library["archs"])
            yield f"    {name:22}{library['version']:14}{library['soname']:26}{kernels}".rstrip()
    yield from () if facts["installations"] else ["  none"]
    for each in facts["loader"]:
        counted = "" if each["devices"] is None else f", and it counts {each['devices']} GPUs"
        state = "doesn't load" if each["error"] else f"loads{counted}"
        yield f"  {each['soname']} is {each['path']}: it {state}"
    yield from (f"  Python's environment has {path}" for path in facts["python"]["runtimes"])
    yield from ("", "For building")
    for need in facts["build"]:
        yield f"  {need['name']:17}{'ok' if need['ok'] else 'missing':9}{need['detail']}"
