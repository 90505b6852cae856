"""Operations on a whole dataset, such as gc, compact, verify, copy and export."""
