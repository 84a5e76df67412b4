"""The HTTP server: OpenAI's and llama.cpp's protocols, in front of one scheduler."""
