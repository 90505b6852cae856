"""Checks and indexes video and sound files when they are stored, and decodes parts of them."""
