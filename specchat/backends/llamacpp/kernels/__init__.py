"""specchat's own products and attention, which run inside llama.cpp's graph."""
