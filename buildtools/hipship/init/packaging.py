"""The debian/, spec file and conanfile that a project starts with."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from email.utils import format_datetime
from pathlib import Path
from textwrap import wrap

from debian.deb822 import Deb822
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hipship.formats.source_package import identifier
from hipship.init.project import DetectedFeature, Project, package_name
from hipship.project.version import to_distro
from hipship.sdk.providers.debian.apt import TOOLS
from hipship.util.files import read_user_text

# The texts in templates/, and what several packaging files share.

TEMPLATES = Path(__file__).with_name("templates")

# The arguments of find(1) for what only a build against the project needs.
DEVELOPMENT_FILES = (
    r"\( -path '*/include/*' -o -name '*.cmake' -o -name '*.pc' -o -name '*.a'"
    r" -o -type l -name 'lib*.so' \)"
)


def render(template: str, /, **values: str | Iterable[str]) -> str:
    """Replaces each @NAME@. A list stands alone on its line, and gives a line for each item."""

    def replace(found: re.Match[str]) -> str:
        value = values[found[1].lower()]
        if isinstance(value, str):
            return value + found[2]
        return "".join(f"{line}\n" for line in value)

    text = (TEMPLATES / f"{template}.in").read_text(encoding="utf-8")
    return re.sub(r"@([A-Z_]+)@(\n?)", replace, text)


def cmake_values(project: Project, archs: str) -> dict[str, str]:
    """The recipe's definitions, for a build without hipship."""
    return {
        name: ("ON" if value else "OFF")
        if isinstance(value, bool)
        else value.replace("{archs}", archs)
        for name, (value, _) in project.definitions.items()
        if "{archs:" not in str(value)
    }


def install_by_hand(build: str, programs: str, libraries: str) -> list[str]:
    """Commands for a project that has no install()."""
    find = f"find {build} -name CMakeFiles -prune -o"
    return [
        f"{find} -type f -executable ! -name '*.so*' -exec install -Dp -t {programs} {{}} +",
        f"{find} -name 'lib*.so*' -exec install -d {libraries} \\; "
        f"-exec cp -a -t {libraries} {{}} +",
    ]


# A debian/ to start from, and what an existing one asks for.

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


# A spec file to start from, in Fedora's manner.

_ROCM = (
    *("clang", "rocm-comgr-devel", "rocm-compilersupport-macros", "rocm-hip-devel"),
    *("rocm-rpm-macros", "rocm-runtime-devel"),
)


def rpm_files(project: Project, archs: Sequence[str], now: datetime) -> dict[str, str]:
    is_split = project.stands_alone and project.installs_headers
    summary = wrap(project.description.rstrip("."), 79, max_lines=1, placeholder="")[:1] or [
        "GPU code"
    ]
    weekday, day, month, year = format_datetime(now).replace(",", "").split()[:4]
    licence = project.license_file.relative_to(project.source) if project.license_file else None
    build, install = _steps(project)
    # The installed files, as a list for each package.
    listing = "find %{buildroot} ! -type d WHICH -printf '\"/%%P\"\\n'"
    listing += " |\n    sed '\\|/man/|s/\"$/*\"/' > "
    lists = (
        {"main": f"! {DEVELOPMENT_FILES}", "devel": DEVELOPMENT_FILES} if is_split else {"main": ""}
    )
    install += ["# Replace these lists by names under %%files once you have seen them."]
    install += [
        f"{listing.replace('WHICH ', f'{which} '.lstrip())}{name}.files"
        for name, which in lists.items()
    ]
    spec = render(
        "spec",
        switches=[
            f"%bcond {identifier(each.name)} {int(each.is_default)}" for each in project.features
        ],
        archs=";".join(archs),
        name=project.name,
        version=to_distro(project.version),
        summary=_text_rpm_files(summary[0][0].upper() + summary[0][1:]),
        license=project.license,
        url=project.homepage or f"https://example.org/{project.name}",
        needs=_needs(project),
        about=map(_text_rpm_files, wrap(f"{project.name}: {project.description}", 79)),
        development=render("spec-devel").splitlines() if is_split else [],
        generate=[] if project.stands_alone or not project.has_python else _generate(project),
        build=build,
        install=install,
        files=[f'%license "{_text_rpm_files(str(licence))}"'] if licence else [],
        development_files=["", "%files devel -f devel.files"] if is_split else [],
        date=f"{weekday} {month} {day} {year}",
        maintainer=project.maintainer,
    )
    return {f"{project.name}.spec": spec, f"{project.name}.rpmlint.toml": render("rpmlint.toml")}


def _text_rpm_files(text: str) -> str:
    """No macro, and no comment."""
    return text.replace("%", "%%").lstrip("#")


def _needs(project: Project) -> Iterator[str]:
    names = {*_ROCM, *(name for library in project.libraries for name in library.fedora)}
    names |= {"cmake", "ninja-build"} if project.has_cmake else set()
    names |= {"python3-devel"} if project.has_python and not project.stands_alone else set()
    yield from (f"BuildRequires:  {name}" for name in sorted(names))
    for feature in project.features:
        if feature.library:
            yield f"%if %{{with {identifier(feature.name)}}}"
            yield from (f"BuildRequires:  {name}" for name in feature.library.fedora)
            yield "%endif"


def _enter(project: Project) -> list[str]:
    return (
        [f"cd {_text_rpm_files(shlex.quote(project.subdirectory))}"]
        if project.subdirectory != "."
        else []
    )


def _generate(project: Project) -> list[str]:
    return ["%generate_buildrequires", *_enter(project), "%pyproject_buildrequires", ""]


def _steps(project: Project) -> tuple[list[str], list[str]]:
    if not project.stands_alone:
        if project.has_python:
            return [*_enter(project), "%pyproject_wheel"], ["%pyproject_install"]
        return ["%make_build"], ["%make_install PREFIX=%{_prefix} prefix=%{_prefix}"]
    flags = [
        "-DCMAKE_SKIP_RPATH=ON -DCMAKE_POSITION_INDEPENDENT_CODE=ON",
        "%{?rocmllvm_bindir:-DCMAKE_HIP_COMPILER=%{rocmllvm_bindir}/clang++}",
        "-DCMAKE_HIP_ARCHITECTURES=%{rocm_gpu_list_default} -DGPU_TARGETS=%{rocm_gpu_list_default}",
        *(f"-D{each.option}=%{{with {identifier(each.name)}}}" for each in project.features),
    ]
    if project.subdirectory != ".":
        flags.insert(0, f"-S {_text_rpm_files(shlex.quote(project.subdirectory))}")
    build = []
    if values := cmake_values(project, "%{rocm_gpu_list_default}"):
        own = " ".join(f"-D{name}={value}" for name, value in values.items())
        build += ["# hipship brings the recipe's definitions in that file."]
        build += [f'[ -n "${{CMAKE_TOOLCHAIN_FILE-}}" ] || set -- {own}']
        flags.append('"$@"')
    build += [" \\\n    ".join(["%cmake -G Ninja", *flags]), "%cmake_build"]
    if project.installs:
        return build, ["%cmake_install"]
    commands = install_by_hand(
        "%{_vpath_builddir}", "%{buildroot}%{_bindir}", "%{buildroot}%{_libdir}"
    )
    return build, ["# The project has no install().", *commands]


# A Conan 2 recipe to start from.


def conan_files(project: Project, archs: Sequence[str], directory: Path) -> dict[str, str]:
    names = {identifier(feature.name): feature for feature in project.features}
    values = cmake_values(project, "{archs}")
    own = [
        f"                {name}={'archs' if value == '{archs}' else _text(value)},"
        for name, value in values.items()
    ]
    if own:
        own = [
            "        # hipship brings the recipe's definitions in a toolchain file.",
            '        if not self.conf.get("tools.cmake.cmaketoolchain:user_toolchain"):',
            "            toolchain.cache_variables.update(",
            *own,
            "            )",
        ]
    inner = project.subdirectory
    install = "conan/install" if project.installs else "conan/install-by-hand"
    text = render(
        "conan/conanfile.py",
        name=_text(project.name),
        version=_text(project.version),
        description=_text(project.description),
        license=_text(project.license),
        homepage=[f"    homepage = {_text(project.homepage)}"] if project.homepage else [],
        kind="shared-library"
        if project.installs_headers or not project.has_programs
        else "application",
        options=[f'        "{name}": [True, False],' for name in names],
        archs=";".join(archs),
        defaults=[f'        "{name}": {each.is_default},' for name, each in names.items()],
        top_file=_text(os.path.normpath(f"{inner}/CMakeLists.txt")),
        source=_text(os.path.relpath(project.source, directory)),
        switches=[
            f"        toolchain.cache_variables[{_text(each.option)}] = bool(self.options.{name})"
            for name, each in names.items()
        ],
        definitions=own,
        directory="" if inner == "." else f"build_script_folder={_text(inner)}",
        install=render(install).splitlines(),
    )
    return {"conanfile.py": text}


def _text(value: str) -> str:
    """JSON's strings are Python's too."""
    return json.dumps(value, ensure_ascii=False)
