"""Statistics, fair splits, nearest rows and duplicates."""
