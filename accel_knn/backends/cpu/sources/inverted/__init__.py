"""An inverted index, for wide sparse rows."""
