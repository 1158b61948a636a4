"""Package formats, one module each."""
