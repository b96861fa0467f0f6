"""Make paths and URLs work alike."""
