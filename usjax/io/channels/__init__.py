"""Reading channel data: a reader for each format, and descriptors for any other layout."""
