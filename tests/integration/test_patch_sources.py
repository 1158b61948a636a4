"""`hipship patch export` puts one series in the source package of each format."""

import subprocess
import tarfile

from support.command import replace_in
from support.patching import contents, diff, run, write_series


def test_each_source_package_has_its_patches_as_separate_files(hipship, tmp_path):
    project, name = hipship.cwd, "src/factor.hpp"
    replace_in(
        project / "pyproject.toml", "package.name", 'package.patches = "../series"\npackage.name'
    )
    old = (project / name).read_text()
    series = {
        "all.patch -R": "Description: Why\n" + diff(name, old.replace("3.25", "7.75"), old),
        "fixes/deb.patch": "\ufeffX-Hipship-Formats: deb\n" + diff("for-deb", "", "x\n"),
        "wheel.patch": "X-Hipship-Formats: wheel\n" + diff("for-wheel", "", "x\n"),
        "new.patch": "X-Hipship-ROCm: >=7\n" + diff("for-7", "", "x\n"),
    }
    write_series(tmp_path / "series", series)
    cells = hipship("patch", "export", "--format=wheel,deb", "--json").cells
    first = contents(project / "dist")
    hipship("patch", "export", "--format=wheel,deb")
    assert contents(project / "dist") == first

    (sdist,) = cells["rocm5.7-wheel"]["artifacts"]
    with tarfile.open(sdist) as archive:
        files = {m.name.partition("/")[2]: archive.extractfile(m).read().decode() for m in archive}
    assert files["applied-patches/series"] == "all.patch -R\nwheel.patch\n"
    assert files["applied-patches/wheel.patch"] == series["wheel.patch"]
    assert {"PKG-INFO", "for-wheel", "for-deb", "for-7"} & files.keys() == {"PKG-INFO", "for-wheel"}

    (dsc,) = (file for file in cells["rocm5.7-deb"]["artifacts"] if file.endswith(".dsc"))
    run(tmp_path, "dpkg-source", "--extract", dsc, "unpacked")
    unpacked = tmp_path / "unpacked"
    assert (unpacked / ".pc/applied-patches").read_text() == "all.patch\nfixes/deb.patch\n"
    assert (unpacked / "debian/patches/all.patch").read_text().startswith("Description: Why\n")
    assert {"for-wheel", "for-deb", "for-7"} & contents(unpacked).keys() == {"for-deb"}
    assert (unpacked / name).read_text() == files[name] == old.replace("3.25", "7.75")
    original = ["tar", "-xOf", *project.glob("dist/*/*/*.orig.tar.gz"), f"scale-1.0/{name}"]
    assert subprocess.check_output(original, text=True) == old

    write_series(
        tmp_path / "series", {"empties": diff(name, old, "").replace("/dev/null", f"b/{name}")}
    )
    assert name in hipship("patch", "export", "--format=deb", expect=1).stderr
