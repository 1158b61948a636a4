"""Small wheels, made without a build."""

import zipfile

from wheel.wheelfile import WheelFile


def make_wheel(directory, name="demo", version="1.0", files=None, fields=(), tag="py3-none-any"):
    directory.mkdir(parents=True, exist_ok=True)
    path, own = directory / f"{name}-{version}-{tag}.whl", f"{name}-{version}.dist-info"
    header = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *fields]
    members = {
        **(files or {f"{name}/__init__.py": f"version = {version!r}\n"}),
        f"{own}/METADATA": "\n".join(header) + "\n\nAbout it.\n",
        f"{own}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    with WheelFile(path, "w") as wheel:
        for member, data in members.items():
            wheel.writestr(member, data)
    return path


def members_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}
