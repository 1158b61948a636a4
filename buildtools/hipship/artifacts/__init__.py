"""The records that are written beside each artifact: its manifest and its SBOM."""
