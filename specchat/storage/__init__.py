"""Where specchat keeps its files, and how it writes them."""
