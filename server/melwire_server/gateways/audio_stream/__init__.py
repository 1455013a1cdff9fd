"""What the gateways that receive audio share: they encode it as a client would, and run it as a stream."""
