"""The package formats. Each subclasses `base.Format`, and has a row in hipship/registry.py."""
