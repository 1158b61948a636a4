"""Reading diffs. Matching them to a file is left to patch, and making them to git."""
