"""CDI specs: load, check, edit and inject them. Not on the start path."""
