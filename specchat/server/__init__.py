"""The HTTP server: OpenAI's, Anthropic's and llama.cpp's protocols, over the local service."""
