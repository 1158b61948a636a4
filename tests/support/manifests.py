"""Writes manifests and SBOMs for artifacts that no build made."""

import hashlib
import json


def write_records(artifact, cell="rocm7.2-wheel", **fields):
    data = artifact.read_bytes()
    sha256 = hashlib.sha256(data).hexdigest()
    manifest = {
        "hipship": "0.1.0",
        "package": "demo",
        "cell": cell,
        "key": "0" * 64,
        "format": cell.partition("-")[2],
        "artifact": {"path": artifact.name, "size": len(data), "sha256": sha256},
        "source_sha256": "0" * 64,
        "source_date_epoch": 0,
        "features": {},
        "sdk": {"name": "7.2", "provider": "debian", "rocm": "7.2", "suites": [], "packages": []},
        **{key: [] for key in ("patches", "archs", "binaries", "sysroot", "python_packages")},
        **fields,
    }
    artifact.with_name(f"{artifact.name}.cdx.json").write_text(json.dumps({"about": sha256}))
    artifact.with_name(f"{artifact.name}.manifest.json").write_text(json.dumps(manifest))
    return artifact
