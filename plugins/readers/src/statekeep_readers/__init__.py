"""A reader for each framework's layout. The core finds them by entry point."""
