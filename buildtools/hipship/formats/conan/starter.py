"""The conanfile.py that `hipship init` writes for a CMake project."""

import json
import os
from functools import partial

from hipship.formats.base import UNTESTED_STARTER, InitContext, Starter
from hipship.formats.source_package import feature_identifier
from hipship.util.templates import render_template


def make_starter(init: InitContext) -> Starter | None:
    project = init.project
    if existing := init.find("conanfile.*"):
        todo = "add it once conanfile.py has the options rocm and gpu_targets"
        return Starter(existing=existing, todo=todo)
    if not project.has_cmake:
        return None
    conanfile = render_template(
        __package__,
        "conanfile.py.jinja",
        project=project,
        archs=init.archs,
        features={feature_identifier(feature.name): feature for feature in project.features},
        top_file=os.path.normpath(f"{project.subdirectory}/CMakeLists.txt"),
        source=os.path.relpath(project.source, init.directory),
        quote=partial(json.dumps, ensure_ascii=False),  # Python reads JSON's strings.
    )
    todo = "" if project.is_plain_cmake else UNTESTED_STARTER
    return Starter({"conanfile.py": conanfile}, todo=todo)
