"""`hipship doctor FILE`: which GPUs and which ROCm a file is judged against."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from hipship.audit.products import Product, read_products
from hipship.base.cache import Cache
from hipship.base.errors import BadInputError
from hipship.base.findings import Finding
from hipship.doctor.findings import finding
from hipship.doctor.machine import MachineInfo
from hipship.doctor.targets import QUICK, AmdRelease, AnyRocm, InstalledRocm, RocmTarget
from hipship.doctor.this_machine import ThisMachine
from hipship.doctor.variables import check_variables
from hipship.doctor.verdict import Diagnosis, judge
from hipship.rocm.detect import installations_at
from hipship.sdk import debian


def target_named(rocm: str) -> RocmTarget:
    if version := re.fullmatch(r"(?ai)(?:rocm[- ]?|v)?(\d\d?)\.(\d\d?)(\.\d+)*", rocm.strip()):
        return AmdRelease(f"{int(version[1])}.{int(version[2])}")
    if rocm and os.path.isdir(directory := os.path.expanduser(rocm)):
        if found := installations_at(Path(directory)):
            return InstalledRocm(found[0])
        raise BadInputError(f"--rocm: {rocm} holds no ROCm")
    raise BadInputError(
        f"--rocm: {rocm!r} is neither a version such as 7.2 nor a folder",
        "For one of hipship's SDKs, use --sdk.",
    )


def sdk_named(cache: Cache, name: str) -> RocmTarget:
    if found := debian.installed_sdks(cache, name):
        return InstalledRocm(found[0].installation, f"the SDK {name}")
    raise BadInputError(
        f"--sdk: {name} is not installed, or is none of the debian provider's",
        "`hipship sdk list` shows the SDKs. For a local ROCm, give its folder to --rocm.",
    )


def consult(
    files: Sequence[Path],
    archs: Sequence[str],
    target: RocmTarget | None,
    machine: MachineInfo,
    cache: Cache,
) -> tuple[list[Diagnosis], list[Finding]]:
    """What is not named is this machine's."""
    products = [each for each in read_products(files, QUICK) if not each.package.is_source]
    products = [each for each in products if each.binaries] or products
    if not products:
        raise BadInputError(f"{files[0]} is a source package, and has nothing to run")
    is_here = not archs and not target
    findings = [*machine.findings(), *check_variables(machine)] if is_here else []
    if not (archs or is_here or machine.usable_archs):
        findings.append(finding("assumed", "note", "no GPU is named or here: only libraries count"))
    has_rocm = target or machine.installations or machine.runtimes or machine.python_runtimes
    if not (has_rocm or is_here):
        findings.append(
            finding("assumed", "note", "no ROCm is named or here: only GPU code counts")
        )
        target = AnyRocm()
    if isinstance(target, AmdRelease):
        message = f"{target.name} is judged by a table; --rocm DIR and --sdk NAME read real files"
        findings.append(finding("forecast", "note", message))
    gpus: Sequence[str | None] = archs or machine.usable_targets or [None]
    target, verdicts = target or ThisMachine(machine), []
    for product in products:
        for gpu in gpus:
            verdict, found = judge(product, target, gpu)
            if is_here and not gpu and verdict.verdict != "fails":
                reason = "this machine has no AMD GPU that programs can use"
                verdict = Diagnosis(
                    verdict.path, None, verdict.rocm, verdict.build, "fails", reason
                )
                found = [finding("no-gpu", "error", reason), *found]
            verdicts.append(verdict)
            findings += found
            if isinstance(target, AmdRelease):
                findings += _second_opinion(product, verdict, target.version, cache)
    return verdicts, list(dict.fromkeys(findings))


def _second_opinion(
    product: Product, amds: Diagnosis, version: str, cache: Cache
) -> Iterator[Finding]:
    """Elsewhere `--rocm 7.2` names an SDK, so say if that would give another answer."""
    for sdk in debian.installed_sdks(cache, version)[:1]:
        other, _ = judge(product, InstalledRocm(sdk.installation), amds.arch)
        if (other.verdict, other.without.keys()) != (amds.verdict, amds.without.keys()):
            lost = f" without {', '.join(other.without)}" if other.without else ""
            outcome = {"fails": "fails", "unknown": "may run"}.get(other.verdict, f"runs{lost}")
            where = f" on {amds.arch}" if amds.arch else ""
            message = f"with Debian's ROCm {version} it {outcome}{where}: see --sdk {version}"
            yield finding("forecast", "note", message)
