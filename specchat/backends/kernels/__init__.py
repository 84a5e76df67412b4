"""Faster stand-ins for a few of llama.cpp's matrix routines, which give the same bits."""
