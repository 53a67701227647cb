"""The text form: reading files, the grammar, and the parser that builds tensor IR."""
