"""Reads SBOMs, and validates them against CycloneDX's own schema."""

import json
from pathlib import Path

from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator


def valid_sbom(artifact):
    text = Path(f"{artifact}.cdx.json").read_text()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    return json.loads(text)


def components(sbom, role):
    mark = {"name": "hipship:role", "value": role}
    return [component for component in sbom["components"] if mark in component["properties"]]
