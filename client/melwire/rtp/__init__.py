"""RFC 3557 over RTP, for senders and receivers. No sockets, no clock. docs/rtp.md specifies the behavior."""
