"""Values and pure functions that all parts share. Nothing here awaits, reads the clock or touches the disk."""
