"""The records that lie beside each artifact."""
