"""A debian/ to start from, and what an existing one asks for."""

import re
import shlex
from collections.abc import Iterator, Sequence
from datetime import datetime
from email.utils import format_datetime
from pathlib import Path
from textwrap import wrap

from debian.deb822 import Deb822
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hipship.base.files import read_user_text
from hipship.recipe.version import to_distro
from hipship.scaffold.init.project import DetectedFeature, Project, package_name
from hipship.scaffold.init.templating import (
    DEVELOPMENT_FILES,
    cmake_values,
    install_by_hand,
    render,
)
from hipship.sdk.search import TOOLS

_COMMON_LICENCE = re.compile(r"Apache-2\.0|MPL-2\.0|L?GPL-[23](\.1)?")
_PYTHON_NAMES = {
    "cython": "cython3",
    "cmake": "cmake",
    "ninja": "ninja-build",
    "torch": "python3-torch-rocm",
}
_IN_EVERY_SDK = re.compile(r"debhelper-compat|dh-sequence-python3|python3(-all)?(-dev)?|pkg-config")
_LDCONFIG_TRIGGER = """\
# debhelper gives a library without SOVERSION no trigger, and lintian takes that for an error.
unversioned = $(wildcard $(addprefix {root}/usr/lib/,lib*.so $(DEB_HOST_MULTIARCH)/lib*.so))
execute_after_dh_installdeb:
\ttest -z "$(unversioned)" || grep -qs ldconfig {root}/DEBIAN/triggers || \\
\t\techo activate-noawait ldconfig >> {root}/DEBIAN/triggers
"""


def debian_files(project: Project, archs: Sequence[str], now: datetime) -> dict[str, str]:
    name, main = project.name, _main_package(project)
    files = {
        "changelog": render(
            "debian/changelog",
            name=name,
            version=to_distro(project.version),
            maintainer=project.maintainer,
            date=format_datetime(now),
        ),
        "control": _control(project),
        "copyright": _copyright(project, now),
        "rules": _rules(project, archs),
        "source/format": "3.0 (quilt)\n",
    }
    if development := _development_package(project):
        for package, which in ((main, "! "), (development, "")):
            files[f"{package}.install"] = render("debian/install", which=which + DEVELOPMENT_FILES)
    return {f"debian/{name}": text for name, text in files.items()}


def python_packages(project: Project) -> list[str]:
    """By Debian's rule for names, to which there are exceptions."""
    requires = [*(project.python_requires or ["setuptools"]), *project.undeclared_requires]
    names = (canonicalize_name(Requirement(text).name) for text in requires)
    return [
        "pybuild-plugin-pyproject",
        *(_PYTHON_NAMES.get(name, f"python3-{name}") for name in names),
    ]


def build_dependencies(debian: Path) -> list[str]:
    """The first of each choice in an existing control file, but for what every SDK has."""
    control = debian / "control"
    source = Deb822(read_user_text(control)) if control.is_file() else Deb822()
    listed = ",".join(source.get(f"Build-Depends{each}", "") for each in ("", "-Arch", "-Indep"))
    names = re.findall(r"(?:^|,)\s*([a-z0-9][a-z0-9.+-]+)", listed)
    return [name for name in names if name not in TOOLS and not _IN_EVERY_SDK.fullmatch(name)]


def _main_package(project: Project) -> str:
    if not project.stands_alone and project.has_python:
        return f"python3-{project.name}"
    if project.soname and not project.has_programs:
        stem, number = package_name(f"lib{project.soname[0]}"), project.soname[1]
        return f"{stem}{'-' * stem[-1].isdigit()}{number}"
    return project.name


def _development_package(project: Project) -> str | None:
    is_split = project.stands_alone and project.installs_headers
    return f"lib{project.name.removeprefix('lib')}-dev" if is_split else None


def _profile(project: Project, feature: DetectedFeature) -> str:
    return f"pkg.{project.name}.no{re.sub('[^a-z0-9]', '-', feature.name.lower())}"


def _control(project: Project) -> str:
    needs = {"debhelper-compat (= 13)", "hipcc", "libamdhip64-dev"}
    needs |= {"cmake", "ninja-build"} if project.has_cmake else set()
    needs |= {name for library in project.libraries for name in library.debian}
    for feature in project.features:
        names = feature.library.debian if feature.library else []
        needs |= {f"{name} <!{_profile(project, feature)}>" for name in names}
    main, depends = _main_package(project), "${misc:Depends}, ${shlibs:Depends}"
    section = "libs" if main.startswith("lib") else "science"
    if main.startswith("python3-"):
        needs |= {"dh-sequence-python3", "python3-dev", *python_packages(project)}
        section, depends = "python", f"{depends}, ${{python3:Depends}}"
    summary = wrap(project.description.rstrip("."), 60, max_lines=1, placeholder="")[:1] or [
        "GPU code"
    ]
    about = [f" {line}" for line in wrap(f"{project.name}: {project.description}", 78)]
    # dpkg takes ${NAME} for a variable, and ${} for a dollar sign.
    title, *about = (line.replace("${", "${}{") for line in (summary[0], *about))
    common = {"summary": title, "about": about, "main": main}
    text = render(
        "debian/control",
        name=project.name,
        section=section,
        maintainer=project.maintainer,
        needs=(f" {name}," for name in sorted(needs)),
        homepage=[f"Homepage: {project.homepage}"] if project.homepage else [],
        depends=depends,
        **common,
    )
    if development := _development_package(project):
        text += render("debian/control-dev", name=development, **common)
    return text


def _copyright(project: Project, now: datetime) -> str:
    if common := _COMMON_LICENCE.match(project.license):
        text = f"On Debian systems, its text is in /usr/share/common-licenses/{common[0]}."
    elif project.license_file:
        text = read_user_text(project.license_file)
    else:
        text = "The source states no licence."
    holders = project.holders or [f"{now.year} The {project.name} authors"]
    return render(
        "debian/copyright",
        name=project.name,
        source=[f"Source: {project.homepage}"] if project.homepage else [],
        holders="\n ".join(holders),
        license=re.sub(r" (AND|OR|WITH) ", lambda word: word[0].lower(), project.license),
        text=(f" {line.rstrip() or '.'}" for line in text.strip().split("\n")),
    )


def _rules(project: Project, archs: Sequence[str]) -> str:
    options, settings, steps = "", list[str](), list[str]()
    if project.stands_alone:
        options, settings = " --buildsystem=cmake+ninja", list(_settings(project))
        steps = ["override_dh_auto_configure:", "\tdh_auto_configure -- $(settings)", ""]
    elif project.has_python:
        options = " --buildsystem=pybuild"
    if project.subdirectory != ".":
        options += f" --sourcedirectory={shlex.quote(project.subdirectory).replace('$', '$$')}"
    if project.stands_alone and not project.installs:
        usr = f"debian/{_main_package(project)}/usr"
        commands = install_by_hand("obj-*", f"{usr}/bin", f"{usr}/lib/$(DEB_HOST_MULTIARCH)")
        steps += ["# The project has no install().", "override_dh_auto_install:"]
        steps += [*(f"\t{command}" for command in commands), ""]
    if project.stands_alone:
        steps += _LDCONFIG_TRIGGER.format(root=f"debian/{_main_package(project)}").split("\n")
    return render(
        "debian/rules", archs=";".join(archs), settings=settings, options=options, steps=steps
    )


def _settings(project: Project) -> Iterator[str]:
    yield "settings = -DBUILD_SHARED_LIBS=ON -DCMAKE_SKIP_RPATH=ON"
    yield "settings += -DCMAKE_POSITION_INDEPENDENT_CODE=ON"
    yield "settings += -DCMAKE_HIP_ARCHITECTURES='$(GPU_TARGETS)' -DGPU_TARGETS='$(GPU_TARGETS)'"
    for feature in project.features:
        switch = f"$(if $(filter {_profile(project, feature)},$(DEB_BUILD_PROFILES)),OFF,ON)"
        yield f"settings += -D{feature.option}={switch}"
    if values := cmake_values(project, "$(GPU_TARGETS)"):
        yield "# hipship brings the recipe's definitions in that file."
        yield "ifndef CMAKE_TOOLCHAIN_FILE"
        yield from (f"settings += -D{name}={shlex.quote(value)}" for name, value in values.items())
        yield "endif"
    yield ""
