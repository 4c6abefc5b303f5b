"""A drop-in replacement for the Kubernetes v1.34 kubelet. The command is the public interface; modules are private."""
