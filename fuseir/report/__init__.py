"""What the compiler did with a program, in terms of its source: the facts, and their renderings."""
