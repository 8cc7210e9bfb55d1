"""The passes that only a partial link (-r) needs."""
