"""Video and sound files: what is checked and indexed when they are stored, and how parts decode."""
