"""Every config key, with its type, default and meaning. docs/configuration.md lists them too."""
