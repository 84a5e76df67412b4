"""A loaded pair: where its models run, what fits in memory, and who may use it next."""
