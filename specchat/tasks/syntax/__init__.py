"""What completions and edits know of source code. Only unfinished code is read without a parser."""
