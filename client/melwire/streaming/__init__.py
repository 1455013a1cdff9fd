"""The client's side of a stream: encode, buffer until committed, send, and resume."""
