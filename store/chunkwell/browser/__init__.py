"""The server and the page of `browse`."""
