"""Size limits. Input beyond them is refused, and stored data beyond them counts as damaged."""

MAX_SAMPLE_BYTES = 16 << 30
MAX_BLOCK_BYTES = 4 << 20
MAX_CHUNK_ROWS = 1 << 16
MAX_TILES = 1 << 26
MAX_RANK = 32
MAX_JSON_DEPTH = 254
MAX_IMAGE_PIXELS = 178_956_970
MAX_COLUMNS = 10_000
MAX_PAGE_ENTRIES = 128
MAX_TREE_HEIGHT = 12
MAX_ROWS = 1 << 62
MAX_FRAME_PIXELS = 1 << 26
