"""Turns a recipe and flags into the cells to build and test."""
