"""`python -m kubelet_rs`."""

from kubelet_rs.cli.main import main

main()
