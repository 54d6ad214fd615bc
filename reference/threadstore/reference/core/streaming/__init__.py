"""Recording the AI SDK's stream of `UIMessageChunk` values."""
