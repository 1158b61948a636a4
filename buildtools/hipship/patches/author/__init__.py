"""Making and rebasing patches. git computes every diff and merge."""
