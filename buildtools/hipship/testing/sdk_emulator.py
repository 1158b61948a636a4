"""Finds the GPU emulator that AMD ships in a ROCm, and gives the command that runs tests on it."""

from pathlib import Path

from hipship.rocm.architectures import processor_of, runs_on
from hipship.sdk.base import Sdk
from hipship.testing.devices import Device

# Both launchers keep their state in one directory per user. Two cells that shared it could each get
# the other's GPU. The path must be short, for sockets.
_PRIVATE_STATE = """\
launcher=$1 config=$2; shift 2
state=$(mktemp -d /tmp/hipship.XXXXXX) || exit
trap 'rm -rf "$state"' EXIT
"""
_ROCJITSU = """\
ROCJITSU_RUNTIME_DIR=$state "$launcher" --config "$config" -- "$@"
"""
# mirage runs a command on a terminal, and with few of the variables. So the variables go in by a
# file, below mirage's own, and the two output streams come back by files.
_MIRAGE = """\
export -p > "$state/env"; : > "$state/out"; : > "$state/err"
MIRAGE_RUNTIME=$state MIRAGE_CONFIG=$state/config MIRAGE_STATE=$state/state \\
"$launcher" run --config "$config" --workdir "$PWD" -- /bin/sh -c \\
'own=$(export -p); . "$0/env"; rm "$0/env"; eval "$own"
exec "$@" < /dev/null >> "$0/out" 2>> "$0/err"' \\
"$state" "$@" >&2 & pid=$!
tail -f -c +1 -s 0.1 --pid=$pid "$state/out" &
tail -f -c +1 -s 0.1 --pid=$pid "$state/err" >&2 &
wait $pid; status=$?; wait; exit $status
"""
_SCRIPTS = {"bin/rocjitsu": _ROCJITSU, "bin/mirage": _MIRAGE}


def find_sdk_emulator(sdk: Sdk, arch: str) -> Device | None:
    """Return the SDK's own emulator of a GPU that runs this architecture, if it has one."""
    installation, configs = sdk.installation, {}
    for config in installation.matching("share/rocjitsu/configs/gfx*.json"):
        gpu = config.stem.partition("_")[0]
        if runs_on(processor_of(arch), gpu):
            configs[config] = gpu
    if not configs:
        return None
    config = min(configs, key=_preference)
    for name, script in _SCRIPTS.items():
        for launcher in installation.matching(name):
            paths = [str(sdk.inside(launcher)), str(sdk.inside(config))]
            wrapper = ["/bin/sh", "-c", _PRIVATE_STATE + script, "emulator", *paths]
            return Device(
                "emulated", f"the SDK's {launcher.name}", configs[config], wrapper=wrapper
            )
    return None


def _preference(config: Path) -> tuple[bool, int, str]:
    """Rank a config. Those in _kmd describe the GPU to the driver; longer names add variants."""
    return not config.stem.endswith("_kmd"), len(config.name), config.name
