"""Networks and losses. No files, no printing."""
