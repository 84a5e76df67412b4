"""A model's chat format: how it is prompted, and how it writes its thinking and its calls.

`probe` and `learning` find that out from the chat template, as the values of `syntax`.
`format` makes prompts with them, `call_grammar` a grammar, and `parser` a reply's deltas.
"""
