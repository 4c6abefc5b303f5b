"""Where pods come from: the API server, a folder of manifests, and a URL."""
