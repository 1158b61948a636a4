"""RPMs."""
