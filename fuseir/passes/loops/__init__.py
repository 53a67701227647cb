"""Lowering to loop IR, for any machine."""
