"""The container runtime, through CRI: calls, reading a pod's state, noticing changes, health."""
