"""The web console: pages that are rendered on the server, from the service alone."""
