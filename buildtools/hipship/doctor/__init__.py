"""`hipship doctor`: checks this machine, and whether a binary runs on it or on another."""
