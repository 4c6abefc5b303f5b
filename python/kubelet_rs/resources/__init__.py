"""What a pod holds beyond amounts: CPUs, NUMA memory, devices, resource claims and user IDs."""
