"""What completions and edits know of source code: blocks, brackets, definitions and parsing."""
