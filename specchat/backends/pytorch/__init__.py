"""transformers models, run by PyTorch."""
