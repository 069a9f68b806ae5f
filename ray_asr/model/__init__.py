"""The Whisper model: loading, forward pass, padding KV cache and greedy decoding."""
