"""How a plugin's registration fails."""


class PluginError(Exception):
    """Its text is sent to the plugin, and logged. The registration is tried again."""
