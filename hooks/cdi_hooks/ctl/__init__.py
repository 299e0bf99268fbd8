"""cdi-hookctl, the operator's command. Not on the start path, so any library will do."""
