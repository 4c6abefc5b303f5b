"""Startup, liveness and readiness probes, and life-cycle hooks."""
