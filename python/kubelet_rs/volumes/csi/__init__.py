"""Volumes that a CSI driver serves."""
