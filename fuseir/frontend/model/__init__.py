"""What one evaluation knows."""
