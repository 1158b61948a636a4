"""The commands that write and rebase patches. git computes every diff and merge."""
