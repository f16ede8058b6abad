"""Archives: writing, listing, verifying and restoring them."""
