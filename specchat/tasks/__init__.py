"""Turns a chat, a completion or an edit into a request for the engine: text in, tokens out."""
