"""The machine and its Node object: start-up checks, registration, status, lease, iptables, systemd."""
