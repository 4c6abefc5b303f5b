"""Keeping the node alive when memory, disk or PIDs run short, and pods within their storage limits."""
