"""Channel data from phantoms."""
