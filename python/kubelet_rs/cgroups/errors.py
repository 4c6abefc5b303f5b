"""The one error of this package."""


class CgroupError(Exception):
    """A cgroup cannot be set up or removed. The text names the file or setting, and the cause."""
