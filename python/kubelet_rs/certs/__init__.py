"""The node's own certificates: bootstrap, rotation, the self-signed default, reloading."""
