"""The user's side: the directory, the stores, and the hooks into their code."""
