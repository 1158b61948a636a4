"""What `hipship doctor` says of the machine."""

from dataclasses import asdict
from typing import Any

from hipship.base.findings import Finding
from hipship.doctor.machine import MachineInfo, holds_library
from hipship.doctor.tools import check_needs
from hipship.doctor.variables import check_variables
from hipship.rocm.detect import DetectedRocm


def examine(machine: MachineInfo) -> tuple[dict[str, Any], list[Finding]]:
    needs, for_building = check_needs()
    facts = {
        "gpus": [
            {"arch": gpu.arch, "usable": gpu.is_usable, "reason": gpu.why_not_usable}
            for gpu in machine.gpus
        ],
        "kfd": {"usable": not machine.kfd, "reason": machine.kfd or None},
        "installations": [_describe(found, machine) for found in machine.installations],
        "loader": [
            {"soname": soname, "path": str(file), **asdict(machine.trial(file))}
            for soname, file in machine.runtimes.items()
        ],
        "python": {
            "environment": machine.environment and str(machine.environment),
            "runtimes": list(map(str, machine.python_runtimes)),
        },
        "build": list(map(asdict, needs)),
    }
    return facts, [*machine.findings(), *check_variables(machine), *for_building]


def _describe(found: DetectedRocm, machine: MachineInfo) -> dict[str, Any]:
    installation = found.installation
    return {
        "path": str(installation.prefix),
        "rocm": installation.version(),
        "release": installation.release(),
        "layout": installation.layout,
        "source": found.source,
        "taken": any(holds_library(installation, file) for file in machine.runtimes.values()),
        "libraries": {name: asdict(each) for name, each in installation.libraries().items()},
    }
