"""Builds a plan's cells, and checks that each artifact has the GPU code that was asked for."""
