"""Faster stand-ins for a few of llama.cpp's routines, which give the same bits."""
