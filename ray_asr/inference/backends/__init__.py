"""One Transcriber implementation for each runtime."""
