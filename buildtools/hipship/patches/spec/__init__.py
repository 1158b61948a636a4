"""RPM spec files: the patches and the sed commands of %prep, as rpmspec sees them."""
