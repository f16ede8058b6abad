"""The console's pages and forms, each of which only parses, calls the service and renders."""
