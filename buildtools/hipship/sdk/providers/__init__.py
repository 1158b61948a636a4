"""The providers, which find, lock and install SDKs."""
