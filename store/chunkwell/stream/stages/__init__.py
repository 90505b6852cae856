"""The stages that make a batch, in their order: draw, read, move, built_in, user and collate."""
