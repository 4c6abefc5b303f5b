"""The command line: the kubelet's own, and the commands that answer an operator's questions."""
