"""The image's health check: exits with 0 if the server in this container is ready."""

import http.client
import os
import ssl
import sys

port = int(os.environ.get("MELWIRE_PORT") or 8800)
connection = http.client.HTTPConnection("127.0.0.1", port)
if os.environ.get("MELWIRE_TLS_CERT"):
    # The certificate names the server as others see it, and nothing secret is sent.
    connection = http.client.HTTPSConnection("127.0.0.1", port, context=ssl._create_unverified_context())
try:
    connection.request("GET", "/readyz")
    response = connection.getresponse()
except (OSError, http.client.HTTPException) as error:
    sys.exit(f"no answer on port {port}: {error}")
sys.exit(0 if response.status == 200 else response.read().decode().strip())
