"""`hipship audit`."""

import posixpath
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hipship.audit.checks import audit
from hipship.audit.findings import with_waivers
from hipship.audit.products import Product, needs_of, read_products
from hipship.audit.summary import describe_file
from hipship.binary.model import Artifact, Binary, Depth
from hipship.cli import findings, options, output
from hipship.cli.findings import one_line, print_findings
from hipship.rocm.architectures import parse_archs, sort_archs
from hipship.rocm.libraries import in_words
from hipship.util.errors import BadInputError
from hipship.util.findings import Finding

# What `hipship audit` prints.

_WIDTH, _LABEL = 100, 12
_MOST_LOOSE_FILES = 8
_KERNEL_COLUMNS = ("arch", "VGPRs", "AGPRs", "SGPRs", "LDS", "scratch", "spills V/S", "kernel")


def print_product(product: Product, findings: Sequence[Finding], *, kernels: bool) -> None:
    for artifact in product.artifacts:
        remark = " (source, which is not judged)" if artifact.package.is_source else ""
        print(one_line(f"{artifact.path}{remark}"))
        for line in _lines(artifact):
            print(one_line(line))
        for binary in (each for each in artifact.binaries if kernels and each.kernels):
            print(f"\n{one_line(binary.path)}")
            output.print_table(_KERNEL_COLUMNS, [_kernel_rows(binary)])
    print()
    if findings:
        print_findings(findings)
        print()


def _lines(artifact: Artifact) -> Iterator[str]:
    groups = _grouped(artifact.binaries)
    shown = {title: facts for title, group in groups.items() if (facts := dict(_facts(group)))}
    is_alone = list(groups) == [artifact.path.name]
    for title, facts in shown.items():
        yield from () if is_alone else [f"  {title}"]
        indent = " " * (2 if is_alone else 4)
        for label, text in facts.items():
            yield from textwrap.wrap(
                text,
                _WIDTH,
                initial_indent=indent + label.ljust(_LABEL),
                subsequent_indent=indent + " " * _LABEL,
                break_long_words=False,
                break_on_hyphens=False,
            )
    if others := sum(len(group) for title, group in groups.items() if title not in shown):
        yield f"  {others} {'binary' if others == 1 else 'binaries'} without GPU code or ROCm"
    elif not shown:
        yield "  no binaries"


def _grouped(binaries: Sequence[Binary]) -> dict[str, list[Binary]]:
    """A folder full of code objects is one entry."""
    directories: dict[str, list[Binary]] = {}
    for binary in (each for each in binaries if each.kind == "code-object"):
        directories.setdefault(posixpath.dirname(binary.path), []).append(binary)
    groups: dict[str, list[Binary]] = {}
    for binary in binaries:
        directory = posixpath.dirname(binary.path)
        count = len(directories[directory]) if binary.kind == "code-object" else 0
        title = (
            f"{directory or '.'}/ ({count} code objects)"
            if count > _MOST_LOOSE_FILES
            else binary.path
        )
        groups.setdefault(title, []).append(binary)
    return groups


def _facts(group: Sequence[Binary]) -> Iterator[tuple[str, str]]:
    if archs := sort_archs(arch for binary in group for arch in binary.archs):
        yield "GPUs", " ".join(archs)
    if forms := sorted({form for binary in group for form in binary.forms}):
        count = sum(len(binary.bundles) for binary in group)
        versions = sorted({each for binary in group for each in binary.code_object_versions})
        words = [f"{count} {'bundle' if count == 1 else 'bundles'}"] * ("bare" not in forms)
        words += [*forms, *(f"code object v{version}" for version in versions)]
        yield "code", ", ".join(words)
    if unread := [form for binary in group for form in binary.unread]:
        yield "unreadable", "; ".join(dict.fromkeys(unread))
    if cuda := sort_archs(arch for binary in group for each in binary.fatbins for arch in each):
        yield "NVIDIA", " ".join(cuda)
    if (needs := needs_of(group)).sonames:
        yield "needs", " ".join(sorted(needs.sonames))
    if not needs.is_any:
        yield "ROCm", in_words(needs.releases())


def _kernel_rows(binary: Binary) -> Iterator[list[str]]:
    for kernel in binary.kernels:
        counts = (kernel.vgprs, kernel.agprs, kernel.sgprs, kernel.lds_bytes, kernel.scratch_bytes)
        spills = f"{kernel.vgpr_spills}/{kernel.sgpr_spills}"
        yield [kernel.arch, *map(str, counts), spills, one_line(kernel.name)]


# `hipship audit`.

if TYPE_CHECKING:
    from hipship.config.model import Waiver


def command(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE…",
            parser=options.path,
            help="Wheels, .debs, RPMs, archives, folders, libraries, programs or code objects.",
        ),
    ],
    expect_arch: Annotated[
        list[str] | None,
        typer.Option(metavar="A", help="A GPU, family or list that all code must serve. Repeats."),
    ] = None,
    kernels: Annotated[
        bool, typer.Option("--kernels", help="List each kernel's registers, LDS and spills.")
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Unpack everything, to compare every checksum.")
    ] = False,
    recipe: Annotated[
        Path | None,
        typer.Option(
            "--recipe", metavar="RECIPE", parser=options.path, help="Whose waivers count."
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Say which GPUs and which ROCm any binary needs, and what is wrong with it."""
    expected = read_archs("--expect-arch", expect_arch)
    waivers = _waivers_of(recipe) if recipe else []
    depth = Depth(symbols=False, verify=verify, kernels=kernels, nested_archives=True)
    products = read_products(files, depth)
    if expected and all(product.package.is_source for product in products):
        raise BadInputError(f"--expect-arch: {files[0]} is source, and has no GPU code yet")
    found = [with_waivers(audit(product, expected), waivers) for product in products]
    every = [finding for each in found for finding in each]
    if as_json:
        artifacts = (artifact for product in products for artifact in product.artifacts)
        findings.end(every, {"files": [describe_file(each, kernels=kernels) for each in artifacts]})
    for product, its_findings in zip(products, found, strict=True):
        print_product(product, its_findings, kernels=kernels)
    findings.end(every)


def _waivers_of(recipe: Path) -> "list[Waiver]":
    from hipship.config.loader import find_recipe, load_recipe  # Slower than most audits.

    return load_recipe(find_recipe(recipe)).config.audit.waive


def read_archs(flag: str, values: list[str] | None) -> list[str]:
    try:
        archs = parse_archs(values or ())
    except ValueError as error:
        raise BadInputError(f"{flag}: {error}") from error
    if values and not archs:
        raise BadInputError(f"{flag} is empty")
    return archs
