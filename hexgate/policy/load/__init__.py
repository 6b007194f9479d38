"""From YAML files to a checked policy."""
