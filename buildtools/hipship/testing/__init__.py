"""Runs each test cell on a GPU, else an emulator, else with no GPU, and saves the results."""
