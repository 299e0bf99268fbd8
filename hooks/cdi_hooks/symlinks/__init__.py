"""create-symlinks: make links in the container."""
