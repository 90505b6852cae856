"""From rows to chunks and a commit."""
