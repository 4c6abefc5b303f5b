"""How a volume fails."""


class VolumeError(Exception):
    """Its text goes into an event about the pod."""
