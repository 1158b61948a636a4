"""What hipship writes beside a conanfile: the series in conandata.yml, and a profile."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hipship.base.errors import BadInputError
from hipship.base.files import read_user_text
from hipship.formats.carried import TOOLCHAIN, EmbeddedSettings, feature_variable, identifier
from hipship.formats.interface import SOURCE

DATA = "conandata.yml"


def read_conandata(file: Path) -> dict[str, Any]:
    if not file.exists():
        return {}
    import yaml

    try:
        data = yaml.safe_load(read_user_text(file)) or {}
    except yaml.YAMLError as error:
        raise BadInputError(f"{file}: {' '.join(str(error).split())}") from error
    if not isinstance(data, dict):
        raise BadInputError(f"{file} must hold keys, such as `patches`")
    return data


def patch_names(file: Path) -> list[str]:
    """Of all versions."""
    patches = read_conandata(file).get("patches") or []
    try:
        lists = patches.values() if isinstance(patches, dict) else [patches]
        return [str(each["patch_file"]) for listed in lists for each in listed or ()]
    except (KeyError, TypeError) as error:
        raise BadInputError(
            f"{file}: each of `patches` must have a patch_file", "Put it in the recipe's series."
        ) from error


def conandata(file: Path, version: str, patch_files: list[str]) -> str:
    import yaml

    listed = [{"patch_file": name} for name in patch_files]
    return yaml.safe_dump(read_conandata(file) | {"patches": {version: listed}}, sort_keys=False)


def with_version(conanfile: str, version: str) -> str:
    """Make the conanfile's recipe have this version, even if set_version() would ask git."""
    stated = re.compile(r"""(?m)^([ \t]+version *= *)(["']).*\2[ \t]*$""")
    if len(stated.findall(conanfile)) == 1 and "def set_version" not in conanfile:
        return stated.sub(rf'\g<1>"{version}"', conanfile)
    classes = re.findall(r"(?m)^class (\w+)\(.*ConanFile", conanfile)
    if not classes:
        raise BadInputError("conanfile.py has no class that derives from ConanFile")
    return (
        f"{conanfile}\n\n# Written by hipship: the project's version.\n"
        f'{classes[-1]}.version = "{version}"\n{classes[-1]}.set_version = lambda self: None\n'
    )


def options(rocm: str, features: Mapping[str, bool], settings: EmbeddedSettings) -> dict[str, str]:
    """They are all part of the package id."""
    switches = {identifier(name): str(enabled) for name, enabled in features.items()}
    return {"rocm": rocm, "gpu_targets": settings.archs, **switches}


def profile(
    package: str, rocm: str, features: Mapping[str, bool], settings: EmbeddedSettings
) -> str:
    variables = {
        "HIPSHIP_SOURCE": SOURCE,
        "GPU_TARGETS": settings.archs,
        **{name: settings.archs.replace(";", at) for name, at in settings.arch_variables.items()},
        **{feature_variable(name): "ON" if on else "OFF" for name, on in features.items()},
        **settings.variables,
    }
    lines = [
        f"# Written by hipship: the settings of the build for ROCm {rocm}.",
        "include(default)",
        "[options]",
        *(
            f"{package}/*:{name}={value}"
            for name, value in options(rocm, features, settings).items()
        ),
        "[conf]",
        f'tools.cmake.cmaketoolchain:user_toolchain+=["{{{{profile_dir}}}}/{TOOLCHAIN}"]',
        "[buildenv]",
        *(f"{name}={_text(value)}" for name, value in variables.items()),
    ]
    return "".join(f"{line}\n" for line in lines)


def _text(value: str) -> str:
    """A profile is a Jinja template, and Conan puts a value between a shell's double quotes."""
    text = re.sub(r"([\\$`])", r"\\\1", value).replace("{", "{{ '{' }}")
    text = text.replace(SOURCE, "{{profile_dir}}/recipe")
    # An empty substitution splits what Conan would take for a comment or an operator, and
    # shields the blanks that it would strip.
    return re.sub(r"(?<= )(?=#)|(?<=\+)(?==)|(?<==)(?=[+!])|^(?=[+!(\s])|(?<=\s)$", "$()", text)
