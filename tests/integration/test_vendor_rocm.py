"""A real deb and RPM for a vendor's ROCm. Debian's 5.7 stands in for it, to save an SDK."""

import subprocess

from hipship.binary.reader import read_artifact
from hipship.sdk.base import Sdk
from support.command import replace_in
from support.in_process import InProcess
from support.packagers import one_artifact, rpm_files, rpm_query
from support.vendor import StandInVendor

# Built for the SDK itself, this needs GLIBC_2.38, GLIBCXX_3.4.26 and GCC_12.0.0.
TOOL = """\
#include <cmath>
#include <iostream>
#include <sstream>
extern "C" const char* OpenSSL_version(int);
int main(int count, char**) {
  volatile _Float16 half = count;
  std::stringstream text;
  text << std::fmod(float(half), 2.0) << OpenSSL_version(0);
  std::cout << text.str();
}
"""
BUILD_TOOL = """
enable_language(CXX)
find_library(MATH m)
add_executable(scale-tool tool.cpp)
target_link_libraries(scale-tool ${MATH} -l:libcrypto.so.3)
install(TARGETS scale-tool)
"""
INSTALL_SCRIPT = """\
%cmake_install
echo 'int main(void) {}' | gcc -Werror -x c - -o /tmp/c-program
install -d %{buildroot}%{python3_sitearch}
echo 'print("imported")' > %{buildroot}%{python3_sitearch}/scale_module.py
printf '#!%{python3}\\nimport scale_module\\n' > %{buildroot}%{_bindir}/scale-script
chmod +x %{buildroot}%{_bindir}/scale-script

%check
exit 0
"""
TEST = "scale-tool && if test -d /usr/lib64/python3.12; then scale-script; fi"


def test_plain_packaging_gives_packages_for_any_distro_with_the_vendors_rocm(hipship, monkeypatch):
    monkeypatch.setattr(Sdk, "vendor_packages", StandInVendor())
    project = hipship.cwd
    (project / "tool.cpp").write_text(TOOL)
    with (project / "CMakeLists.txt").open("a") as stream:
        stream.write(BUILD_TOOL)
    replace_in(project / "scale.spec", "%cmake_install\n", INSTALL_SCRIPT)
    replace_in(project / "scale.spec", "%files\n", "%files\n%{_bindir}/*\n%{python3_sitearch}/*\n")
    replace_in(project / "pyproject.toml", "test -f {source}/CMakeLists.txt", TEST)

    outcome = InProcess(hipship.cache, project)("test", "--format", "deb,rpm", "--json")
    assert [cell["status"] for cell in outcome.json["cells"]] == ["passed"]
    assert "suit only distros that have libcrypto.so.3" in outcome.stderr
    deb = one_artifact(outcome.json["builds"][0], ".deb")
    rpm = one_artifact(outcome.json["builds"][1], ".x86_64.rpm")
    for package in (deb, rpm):
        rpaths = [binary.run_paths for binary in read_artifact(package).binaries]
        assert rpaths == [StandInVendor.rpath] * 2

    def field(name):
        return subprocess.check_output(["dpkg-deb", "--field", deb, name], text=True).strip()

    assert set(field("Depends").split(", ")) >= {
        *("runtime | libamdhip64-5", "hipcc (>= 5.7)", "hipcc (<< 5.8)"),
        "libssl3t64 (>= 3.0.0) | libssl3 (>= 3.0.0)",
    }
    assert field("Recommends") == "kernels-gfx90a"

    requires = rpm_query(rpm, "--requires")
    assert set(requires.splitlines()) >= {
        *("(runtime or libamdhip64-5)", "hipcc >= 5.7", "hipcc < 5.8"),
        *("python(abi) = 3.12", "/usr/bin/python3.12"),
    }
    assert "libamdhip64.so" not in requires
    assert rpm_query(rpm, "--recommends") == "kernels-gfx90a\n"
    assert "./usr/lib64/python3.12/site-packages/scale_module.py" in rpm_files(rpm)
