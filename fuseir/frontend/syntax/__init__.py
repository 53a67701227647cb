"""Finds and analyses syntax trees."""
