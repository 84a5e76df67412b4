"""Chat, completion, editing and benchmarks: text in, events out."""
