"""The `debian` provider."""
