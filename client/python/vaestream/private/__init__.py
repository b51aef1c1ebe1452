"""A server that belongs to one Python process."""
