"""Each gateway translates one protocol to and from `Service.run_stream`, which enforces the stream's rules."""
