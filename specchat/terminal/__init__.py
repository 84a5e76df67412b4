"""What every command shares on a terminal: the streamed reply, its panel, stdin and signals."""
