"""From a model's name to a loaded pair: registry, download, conversion and loading."""
