"""What an edit adds to the model's work: guards on a rewrite, and renaming by scopes."""
