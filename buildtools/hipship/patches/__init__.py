"""Reading, applying, checking and writing downstream patch series."""
