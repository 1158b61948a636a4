"""SDKs that are root file systems made from .deb packages: what their providers share."""
