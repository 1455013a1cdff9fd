"""The SDP offer/answer exchange over HTTP that sets up an RTP session."""

import http.client
import json
from contextlib import aclosing, closing, suppress
from dataclasses import replace
from http import HTTPStatus

from melwire.concurrency import iterate_in_thread
from melwire.errors import UnauthorisedError, UnavailableError, UnsupportedError
from melwire.rtp import results_channel, sdp
from melwire.rtp.payload_format import PROFILE_NAME
from melwire.rtp.sdp import PayloadFormat, SessionDescription
from melwire.transports.endpoint import Endpoint
from melwire.v1 import speech_pb2 as pb

HTTP_TIMEOUT_SECONDS = 15
MAX_ANSWER_BYTES = 1 << 16


def build_offer(template: SessionDescription, open_message: pb.Open) -> SessionDescription:
    """The offers of `open_message` become payload formats. Its other fields have no SDP equivalent, and go as JSON."""
    profile_offers = [offer for offer in open_message.offers if offer.profile == PROFILE_NAME]
    if not profile_offers:
        raise UnsupportedError(
            f"RTP carries only {PROFILE_NAME}: use grpc:// or ws:// for {open_message.offers[0].profile}"
        )
    formats = tuple(
        PayloadFormat(payload_type, offer.rate_hz, offer.fingerprint)
        for payload_type, offer in enumerate(profile_offers, sdp.FIRST_DYNAMIC_PAYLOAD_TYPE)
    )
    options = pb.Open()
    options.CopyFrom(open_message)
    options.ClearField("offers")
    return replace(template, formats=formats, open_json=results_channel.serialize_message(options))


async def post_offer(endpoint: Endpoint, offer: SessionDescription) -> tuple[SessionDescription | pb.Error, str]:
    """Return the answer or the server's error, and the IP address that responded."""
    # Not `asyncio.to_thread`: a few unresponsive servers would exhaust its pool, and block the exit of the process.
    request = map(_post_offer_blocking, [endpoint], [offer], strict=True)
    async with aclosing(iterate_in_thread(request, join=False)) as responses:
        return await anext(responses)


def _post_offer_blocking(endpoint: Endpoint, offer: SessionDescription) -> tuple[SessionDescription | pb.Error, str]:
    if endpoint.tls_context:
        connection: http.client.HTTPConnection = http.client.HTTPSConnection(
            endpoint.host, endpoint.port, timeout=HTTP_TIMEOUT_SECONDS, context=endpoint.tls_context
        )
    else:
        connection = http.client.HTTPConnection(endpoint.host, endpoint.port, timeout=HTTP_TIMEOUT_SECONDS)
    with closing(connection):
        connection.connect()
        peer_address = connection.sock.getpeername()[0]
        local_address = connection.sock.getsockname()[0].partition("%")[0]  # without an IPv6 zone
        body = str(replace(offer, address=local_address)).encode()
        connection.request(
            "POST", results_channel.HTTP_PATH, body, {"content-type": sdp.MEDIA_TYPE, **dict(endpoint.headers)}
        )
        response = connection.getresponse()
        text = response.read(MAX_ANSWER_BYTES).decode(errors="replace")
    if response.status == HTTPStatus.CREATED:
        return SessionDescription.from_text(text), peer_address
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        error = json.loads(text)["error"]
        return pb.Error(code=error["code"], message=error["message"]), peer_address
    is_unauthorized = response.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
    error_type = UnauthorisedError if is_unauthorized else UnavailableError
    raise error_type(f"{endpoint} responded with HTTP status {response.status}")
