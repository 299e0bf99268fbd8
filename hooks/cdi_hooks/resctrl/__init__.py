"""resctrl: put containers in the cache and memory-bandwidth group of their class."""
