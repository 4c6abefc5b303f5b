"""Container images: names, credentials and pulls."""
