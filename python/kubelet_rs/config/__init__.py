"""Flags, configuration files and kubeconfigs. One table of settings drives all that is read, checked and shown."""
