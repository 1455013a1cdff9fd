"""`RtpReceiver` on a loopback socket, without a server."""

import asyncio
import socket
from contextlib import aclosing, closing

from melwire.rtp.sdp import SessionDescription
from melwire_server.gateways.rtp.receiver import RtpReceiver
from melwire_server.stream import CLIENT_ACTIVE
from support.rtp import PAIR_BYTES, PROFILE, build_datagram, build_offer


def test_null_pair_during_silence_resets_the_idle_timer_without_a_ping():
    async def receive_first_input():
        udp_socket = socket.socket(type=socket.SOCK_DGRAM)
        udp_socket.bind(("127.0.0.1", 0))
        offer = SessionDescription.from_text(build_offer("a=melwire-start:7 0 0"))
        receiver = RtpReceiver(udp_socket, allowed_hosts=["127.0.0.1"], offer=offer, profile=PROFILE, first_frame=0)
        with closing(receiver), socket.socket(type=socket.SOCK_DGRAM) as sender:
            sender.sendto(build_datagram(0, 0, bytes(PAIR_BYTES)), udp_socket.getsockname())
            async with asyncio.timeout(60), aclosing(receiver.iter_messages()) as inputs:
                return await anext(inputs)

    assert asyncio.run(receive_first_input()) is CLIENT_ACTIVE
