#!/bin/sh
# Installs the host's packages and hipship's virtual environment; with --dev, also what the tests
# and checkers need; with --dev --trials, also what the trials need.
# Does nothing where all is in place.
set -eu
cd "$(dirname "$0")/.."

packages="bubblewrap ca-certificates debian-archive-keyring git gpg gpgv mmdebstrap mount patch"
packages="$packages python3-venv uidmap"
project=.
if [ "${1-}" = --dev ]; then
    packages="$packages cmake dpkg-dev g++ gpg-agent libdlpack-dev ninja-build pkgconf"
    packages="$packages podman python3-dev quilt runc rpm"
    packages="$packages iproute2 make munge shellcheck slurm-client slurmctld slurmd"
    project='.[dev]'
fi
if [ "${2-}" = --trials ]; then
    packages="$packages createrepo-c dnf patchelf"
fi

say() { echo "setup: $*" >&2; }
die() { say "$*"; exit 3; }

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        die "there is no sudo here. Run this as root, then try again: $*"
    fi
}

install_packages() {
    command -v dpkg-query >/dev/null || die "this needs Debian or Ubuntu, with: $packages"
    missing=
    for package in $packages; do
        state=$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) || true
        [ "$state" = installed ] || missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    say "installing$missing"
    # One dead third-party source must not stop the set-up: the install says if it mattered.
    (as_root apt-get update -qq) >&2 || true
    # shellcheck disable=SC2086
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --yes --no-install-recommends $missing >&2
}

# Ubuntu keeps user namespaces from ordinary users. Lifting that is the owner's choice.
allow_user_namespaces() {
    switch=kernel.apparmor_restrict_unprivileged_userns
    file=/proc/sys/kernel/apparmor_restrict_unprivileged_userns
    [ "$(id -u)" != 0 ] && [ -r $file ] && [ "$(cat $file)" = 1 ] || return 0
    answer=n
    if [ -n "${CI-}" ]; then
        answer=y
    elif [ -t 0 ]; then
        printf 'setup: SDKs need user namespaces. Set %s=0 until the next boot? [y/N] ' $switch >&2
        read -r answer
    fi
    case $answer in [yY]*) as_root sysctl -w $switch=0 >&2 ;; esac
}

make_environment() {
    for python in "${PYTHON-python3}" /usr/bin/python3 ''; do
        [ -n "$python" ] || die "this needs Python 3.11 or later; name one with PYTHON="
        "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
    done
    "$python" -m venv --clear .venv
    echo "$PWD" >.venv/made-in
}

install_hipship() {
    # A virtual environment holds its own path, so a moved checkout needs a new one. One that the
    # user made has no mark, and is used as it is.
    made_in=$(cat .venv/made-in 2>/dev/null) || made_in=$PWD
    if [ ! -e .venv ] || [ "$made_in" != "$PWD" ]; then
        make_environment
    fi
    .venv/bin/python -c 'import pip, tomllib' 2>/dev/null ||
        die ".venv lacks pip or Python 3.11. Move it away, and a new one is made."
    pins=ci/constraints.txt
    stamp=.venv/installed${1-}.txt
    cat pyproject.toml $pins | cmp -s - "$stamp" && return 0
    say "installing hipship in .venv"
    # Only variables reach the isolated build: the first in older pips, the second from 25.3.
    PIP_CONSTRAINT=$pins PIP_BUILD_CONSTRAINT=$pins \
        .venv/bin/python -m pip install --quiet --editable "$project" >&2
    cat pyproject.toml $pins >"$stamp"
}

install_packages
allow_user_namespaces
install_hipship "$@"
# pip skips this for an editable install. Under PYTHONDONTWRITEBYTECODE every command would pay for it.
.venv/bin/python -m compileall -qq buildtools || true
