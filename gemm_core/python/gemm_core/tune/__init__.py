"""The tuner: finds the fastest correct way to compute each shape, and stores it."""
