#!/bin/sh
# The peer of build_speed.py: the same builds, one after the other, each on all cores.
# Usage: plain_loop.sh SOURCE DEBIAN CELL...; a cell's folder has its patches and `enter`.
set -eu
source=$1 debian=$2
shift 2

for cell in "$@"; do
    cp -r "$source" "$cell/source"
    patch --directory="$cell/source" -p1 <"$cell/patches"
    case $cell in
    *-wheel)
        sh "$cell/enter" python3 -m build --wheel --no-isolation -o /build/built
        sh "$cell/enter" sh -c 'auditwheel repair --plat manylinux_2_28_x86_64 --only-plat \
            --exclude "libamdhip64*" --exclude "librocblas*" --exclude "libhipblaslt*" \
            -w /build/repaired /build/built/*.whl'
        ;;
    *-deb)
        cp -r "$debian" "$cell/source/debian"
        sh "$cell/enter" dpkg-buildpackage --build=binary --no-sign --no-pre-clean
        sh "$cell/enter" sh -c 'lintian --allow-root --fail-on=error /build/*.deb'
        ;;
    esac
done
