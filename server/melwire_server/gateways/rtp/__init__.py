"""RFC 3557 over RTP: the route that answers an SDP offer, and the route of the results channel."""

import asyncio
import secrets
from contextlib import suppress
from dataclasses import replace

from fastapi import APIRouter, Request, Response, WebSocket, WebSocketDisconnect, status
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from melwire import wire
from melwire.errors import IdleError, LimitError, ProtocolError, StreamError, UnsupportedError
from melwire.profiles import Profile
from melwire.rtp import results_channel, sdp
from melwire.rtp.sdp import SessionDescription
from melwire.v1 import speech_pb2 as pb
from melwire_server.auth import AUTHENTICATED, parse_bearer_key
from melwire_server.gateways.rtp.format_selection import select_format
from melwire_server.gateways.rtp.port_allocator import PortAllocator
from melwire_server.gateways.rtp.receiver import RtpReceiver
from melwire_server.gateways.rtp.session import RtpSession
from melwire_server.service import Service
from melwire_server.statuses import get_status
from melwire_server.stream import OPEN_TIMEOUT_SECONDS

SECRET_BYTES = 18


async def _read_offer(request: Request) -> SessionDescription:
    body = bytearray()
    try:
        async with asyncio.timeout(OPEN_TIMEOUT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > wire.MAX_MESSAGE_BYTES:
                    raise LimitError(f"an offer may have {wire.MAX_MESSAGE_BYTES} bytes at most")
    except TimeoutError, ClientDisconnect:
        raise IdleError(f"the offer was not complete within {OPEN_TIMEOUT_SECONDS:.0f} s") from None
    offer = SessionDescription.from_text(body.decode(errors="replace"))
    if not offer.direction.startswith("send"):
        raise UnsupportedError(f"the offer is {offer.direction}, and this server only receives")
    if offer.retransmit and not offer.start:
        raise ProtocolError("a=melwire-resend needs a=melwire-start")
    return offer


def _build_open_message(offer: SessionDescription, profile: Profile) -> pb.Open:
    message = (
        results_channel.parse_message(offer.open_json, pb.Open)
        if offer.open_json
        else pb.Open(live=True, partials=True)
    )
    message.ClearField("offers")
    message.offers.append(wire.build_offer(profile))
    return message


def _get_advertised_address(request: Request) -> str:
    """The host that the client requested, since a container or a NAT hides the address of the socket."""
    socket_address = str(request.scope["server"][0])
    if request.url.hostname == "localhost":  # the sender might resolve it in the other address family
        return socket_address if socket_address == "::1" else "127.0.0.1"
    return request.url.hostname or socket_address


def _build_results_url(request: Request, secret: str) -> str:
    scheme = "wss" if request.url.scheme == "https" else "ws"
    return f"{scheme}://{request.url.netloc}{results_channel.HTTP_PATH}/{secret}"


def create_router(service: Service) -> APIRouter:
    router = APIRouter()
    port_allocator = PortAllocator(service.settings.host, service.settings.rtp_ports)
    pending_sessions: dict[str, RtpSession] = {}  # without a results channel yet, by the secret in its URL

    async def open_session(request: Request) -> SessionDescription:
        """Return the SDP answer."""
        service.check_admission(parse_bearer_key(request.headers.get("authorization")))
        if not service.settings.rtp:
            raise UnsupportedError("RTP is disabled on this server: start it with `melwire serve --rtp`")
        offer = await _read_offer(request)
        payload_format, profile = select_format(offer.formats, service.backend.profiles)
        offer = replace(offer, formats=(payload_format,))
        open_message = _build_open_message(offer, profile)
        secret = secrets.token_urlsafe(SECRET_BYTES)
        # These parse the Host header and may raise, so they precede the allocation of the port.
        results_url = _build_results_url(request, secret)
        address = _get_advertised_address(request)

        udp_socket = port_allocator.allocate_socket()
        port = udp_socket.getsockname()[1]
        receiver = RtpReceiver(
            udp_socket,
            allowed_hosts=[offer.address, request.client.host if request.client else ""],
            offer=offer,
            profile=profile,
            first_frame=open_message.resume_from,
        )
        session = RtpSession(service, open_message, receiver)
        pending_sessions[secret] = session
        session.stream_task.add_done_callback(lambda _: pending_sessions.pop(secret, None))
        await session.wait_until_open()
        return replace(
            offer, address=address, port=port, direction="recvonly", start=None, open_json="", results_url=results_url
        )

    @router.post(results_channel.HTTP_PATH)
    async def handle_offer(request: Request) -> Response:
        try:
            answer = await open_session(request)
        except StreamError as error:
            return JSONResponse({"error": {"code": error.code, "message": str(error)}}, get_status(error).http)
        return Response(str(answer), status.HTTP_201_CREATED, {"location": answer.results_url}, sdp.MEDIA_TYPE)

    @router.websocket(results_channel.HTTP_PATH + "/{secret}")
    async def handle_results_channel(websocket: WebSocket, secret: str) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):  # the client may have disconnected first
            if session := pending_sessions.pop(secret, None):
                service.authenticate_peer(
                    AUTHENTICATED
                )  # by the secret; this lifts the limits on unauthenticated connections
                await session.serve_results(websocket)
            else:
                await websocket.close(status.WS_1008_POLICY_VIOLATION)

    return router
