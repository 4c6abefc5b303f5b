"""How the allocation of a resource fails."""


class ResourceError(Exception):
    """Its text goes into an event about the pod. The step that failed is tried again."""
