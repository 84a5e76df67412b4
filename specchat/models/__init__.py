"""From a model's name to its files: the registry, the hub, Ollama and the local store."""
