"""Reads the patches and sed commands in the %prep section of an RPM spec file."""
