"""The spec file, in Fedora's style, that `hipship init` writes."""

import shlex
from textwrap import wrap

from hipship.formats.base import UNTESTED_STARTER, InitContext, Starter
from hipship.formats.source_package import feature_identifier
from hipship.project.facts import DEVELOPMENT_FILES
from hipship.project.version import to_distro
from hipship.rocm.packages import development_packages
from hipship.util.templates import render_template

# What every spec needs to compile HIP.
_TOOLCHAIN = (
    *("hip", "comgr", "hsa-runtime"),
    *("clang", "rocm-compilersupport-macros", "rocm-rpm-macros"),
)


def make_starter(init: InitContext) -> Starter:
    project = init.project
    if existing := init.find("*.spec"):
        todo = "add it once the SDKs have what the spec's BuildRequires name"
        return Starter(existing=existing, todo=todo)
    requires, todo = set(development_packages(_TOOLCHAIN, "fedora")), ""
    for library in project.libraries:
        requires.update(library.fedora)
    if project.has_cmake:
        requires |= {"cmake", "ninja-build"}
    if project.has_python and not project.is_plain_cmake:
        requires.add("python3-devel")
        todo = "its spec needs Fedora's macros"
    elif not project.is_plain_cmake:
        todo = UNTESTED_STARTER
    file_lists = {"main": ""}
    if project.has_development_package:
        file_lists = {"main": f"! {DEVELOPMENT_FILES} ", "devel": f"{DEVELOPMENT_FILES} "}
    spec = render_template(
        __package__,
        "spec.jinja",
        project=project,
        archs=init.archs,
        version=to_distro(project.version),
        date=f"{init.now:%a %b %d %Y}",
        requires=sorted(requires),
        about=wrap(f"{project.name}: {project.description}", 79),
        subdirectory=_escape(shlex.quote(project.subdirectory)),
        file_lists=file_lists,
        identifier=feature_identifier,
        escape=_escape,
        quote=shlex.quote,
    )
    filters = render_template(__package__, "rpmlint.toml.jinja")
    files = {f"{project.name}.spec": spec, f"{project.name}.rpmlint.toml": filters}
    return Starter(files, todo=todo)


def _escape(text: str) -> str:
    """Escape text for a spec file, so that rpm finds no macro and no comment in it."""
    return text.replace("%", "%%").lstrip("#")
