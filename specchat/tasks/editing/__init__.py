"""An edit: the parts that the model gets, its prompt, guards on a rewrite, and renaming."""
