"""Files that hipship writes for a project."""
