"""Makes debs depend on a vendor's ROCm, and install on other distros than the SDK's."""

import re
from pathlib import Path

from debian.deb822 import Deb822

from hipship.binary.model import Artifact
from hipship.formats.base import BuildContext
from hipship.formats.deb.relations import (
    relations_of,
    split_relations,
    with_former_names,
    with_relations,
)
from hipship.formats.vendor_rocm import sonames_needed_by, vendor_sonames
from hipship.runtime.base import Runtime
from hipship.sdk.vendor import VendorPackages
from hipship.util.files import read_user_text
from hipship.util.namespaces import remove_tree

_OVERRIDE_REASON = "# Written by hipship: the loader does not search ROCm's directory by itself."


def write_packaging(build: BuildContext, vendor: VendorPackages, debian: Path) -> None:
    """Tell dpkg-shlibdeps and lintian about the vendor's ROCm, by files in debian/."""
    # These lines take precedence over the vendor's shlibs files, which not all of its debs have.
    shlibs = []
    for soname in vendor_sonames(build.sdk, vendor):
        library, _, number = soname.partition(".so.")
        relations = relations_of(vendor.depends([soname], build.archs))
        shlibs.append(f"{library} {number} {', '.join(relations)}")
    _add_lines(debian / "shlibs.local", shlibs)

    tags = [f"custom-library-search-path R*PATH {directory}*" for directory in vendor.rpath]
    _, *packages = Deb822.iter_paragraphs(read_user_text(debian / "control"), use_apt_pkg=False)
    for package in packages:
        overrides = debian / f"{package['Package']}.lintian-overrides"
        # For the first package, debhelper falls back on the file with no package's name.
        unnamed = debian / "lintian-overrides"
        if package is packages[0] and unnamed.exists() and not overrides.exists():
            overrides = unnamed
        if package.get("Architecture") != "all":
            _add_lines(overrides, [_OVERRIDE_REASON, *tags])


def _add_lines(file: Path, lines: list[str]) -> None:
    """Append the lines that a file lacks. A link is replaced, so that its target is not changed."""
    own, mode = [], 0o644
    if file.exists():
        own, mode = read_user_text(file).splitlines(), file.stat().st_mode
    file.unlink(missing_ok=True)
    added = [line for line in lines if line not in own]
    file.write_text("".join(f"{line}\n" for line in own + added), encoding="utf-8")
    file.chmod(mode)


def complete_relations(
    build: BuildContext, vendor: VendorPackages, runtime: Runtime, deb: Artifact
) -> None:
    """Repack a built .deb with the relations that no file in debian/ can ask debhelper for.

    These are the packages with the kernels of the libraries that it links, and the names that
    system libraries have on older distros.
    """
    file, sonames = build.inside(deb.path), sonames_needed_by(deb)
    control = Deb822(runtime.read("dpkg-deb --field", ["dpkg-deb", "--field", file]))
    former = _former_names(runtime) if "t64" in control.dump() else {}
    added = {
        "Pre-Depends": [],
        "Depends": vendor.depends(sonames, build.archs),
        "Recommends": vendor.kernels(sonames, build.archs),
    }
    changes = {}
    for field, dependencies in added.items():
        old = control.get(field, "")
        new = with_relations(with_former_names(old, former), relations_of(dependencies))
        if new != old:
            changes[field] = new
    if not changes:
        return
    unpacked = build.workspace / "unpacked-deb"
    runtime.check("unpacking the deb", ["dpkg-deb", "--raw-extract", file, build.inside(unpacked)])
    control.update(changes)
    control.order_last("Description")
    (unpacked / "DEBIAN/control").write_text(control.dump(), encoding="utf-8")
    runtime.check("packing the deb", ["dpkg-deb", "-Zxz", "--build", build.inside(unpacked), file])
    remove_tree(unpacked)


def _former_names(runtime: Runtime) -> dict[str, str]:
    """Map the SDK's packages such as libssl3t64 to their names in Debian 12 and Ubuntu 22.04.

    A package provides its former name only if its library has stayed the same.
    """
    query = ["dpkg-query", "--show", "--showformat=${Package} ${Provides}\\n"]
    former = {}
    for line in runtime.read("dpkg-query", query).splitlines():
        package, _, provides = line.partition(" ")
        provided = [re.sub(r" .*", "", relation) for relation in split_relations(provides)]
        if "t64" in package and package.replace("t64", "") in provided:
            former[package] = package.replace("t64", "")
    return former
