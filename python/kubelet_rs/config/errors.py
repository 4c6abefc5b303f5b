"""The error that stops start-up."""


class ConfigError(Exception):
    """Input that cannot be used. The message names the file or flag, the field and the cause."""
