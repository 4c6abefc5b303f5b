"""Talking to the API server: requests, watches, caches of objects and tokens, events."""
