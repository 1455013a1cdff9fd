"""The transports that carry a stream's messages. Each is imported when a URL first names it."""
