"""Fake GPUs: the kernel's files for them, and a package with a runtime that drives them."""

import subprocess
from pathlib import Path

STAND_IN_HIP = Path(__file__).with_name("stand_in_hip.c")
TARGET_VERSIONS = {"gfx90a": 90010, "gfx942": 90402, "gfx1030": 100300, "gfx1100": 110000}


def make_system(root, gpus, closed=()):
    """Write the kernel's files for a CPU and these GPUs. Each render node holds its GPU's name."""
    nodes = root / "sys/class/kfd/kfd/topology/nodes"
    (root / "dev/dri").mkdir(parents=True)
    (root / "dev/kfd").touch()
    (nodes / "0").mkdir(parents=True)
    (nodes / "0/properties").write_text("cpu_cores_count 16\nsimd_count 0\ngfx_target_version 0\n")
    for number, gpu in enumerate(gpus):
        (nodes / str(number + 1)).mkdir()
        version = TARGET_VERSIONS[gpu.split()[0]]
        (nodes / f"{number + 1}/properties").write_text(
            f"cpu_cores_count 0\nsimd_count 416\ngfx_target_version {version}\n"
            f"drm_render_minor {128 + number}\nunique_id {0xABC0 + number << 48}\n"
        )
        if number not in closed:
            (root / f"dev/dri/renderD{128 + number}").write_text(gpu)
    return root


def on_machine_with(root, gpus, visible=None):
    """Return the prefix that runs a command on a machine with these GPUs."""
    make_system(root, gpus)
    prefix = ["bwrap", "--dev-bind", "/", "/", "--dev", "/dev"]
    for name in ("sys/class", "dev/kfd", "dev/dri"):
        prefix += ["--dev-bind", str(root / name), f"/{name}"]
    for variable in ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"):
        prefix += ["--unsetenv", variable]
    return prefix + (["--setenv", "HIP_VISIBLE_DEVICES", visible] if visible else [])


def make_stand_in_deb(directory, source=STAND_IN_HIP):
    """Make a package, without hipship, that puts a fake runtime in place of the SDK's."""
    tree = directory / "tree"
    (tree / "usr/lib").mkdir(parents=True)
    subprocess.run(
        ["gcc", "-shared", "-fPIC", source, "-o", tree / "usr/lib/libamdhip64.so"], check=True
    )
    (tree / "usr/lib/libhiprtc.so").symlink_to("libamdhip64.so")
    (tree / "DEBIAN").mkdir(mode=0o755)
    (tree / "DEBIAN/control").write_text(
        "Package: stand-in\nVersion: 1\nArchitecture: amd64\nDescription: a runtime for tests\n"
        "Maintainer: gemm-core maintainers <maintainers@example.org>\n"
    )
    (tree / "DEBIAN/postinst").write_text(
        "#!/bin/sh\nln -sf ../libamdhip64.so /usr/lib/x86_64-linux-gnu/libamdhip64.so\n"
    )
    (tree / "DEBIAN/postinst").chmod(0o755)
    deb = directory / "stand-in_1_amd64.deb"
    subprocess.run(["dpkg-deb", "--root-owner-group", "--build", tree, deb], check=True)
    return deb
