"""The cgroups of the node, the QoS classes and the pods, on v1 and v2, through cgroupfs or systemd."""
