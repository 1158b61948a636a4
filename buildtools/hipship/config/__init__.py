"""The typed recipe model and its loader."""
