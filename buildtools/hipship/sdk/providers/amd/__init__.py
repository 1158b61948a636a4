"""The `amd` provider: SDKs made of AMD's own ROCm packages, on a Debian base."""
