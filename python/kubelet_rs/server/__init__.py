"""The kubelet API: listeners, access control and routes."""
