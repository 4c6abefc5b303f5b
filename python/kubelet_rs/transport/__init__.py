"""Ways to reach other programs: gRPC, HTTP/2, TLS, D-Bus."""
