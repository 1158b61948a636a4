"""A Conan 2 recipe to start from."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from hipship.formats.carried import identifier
from hipship.scaffold.init.project import Project
from hipship.scaffold.init.templating import cmake_values, render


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
