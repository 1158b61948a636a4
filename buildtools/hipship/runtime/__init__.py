"""Runs commands in an SDK: with bubblewrap, in a container, or on the host."""
