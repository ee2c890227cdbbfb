"""Files, commands, the report and clusters."""
