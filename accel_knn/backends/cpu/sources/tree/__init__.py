"""A tree of nested boxes, for rows of few columns."""
