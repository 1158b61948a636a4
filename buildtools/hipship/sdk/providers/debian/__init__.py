"""The `debian` provider, which makes SDKs from Debian's packages."""
