"""`hipship init`: scans a project, and writes a recipe and each format's starter files for it."""
