"""One reader or writer for each format: tables, vectors and shards."""
