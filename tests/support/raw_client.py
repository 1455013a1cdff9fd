"""Sends protocol messages without melwire's client, as a client in another language would."""

from contextlib import suppress

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from melwire import profiles, wire
from melwire.v1 import speech_pb2 as pb

PROFILE = profiles.shipped("es201108", 16000)
END = pb.ClientMessage(end=pb.End())
PING = pb.ClientMessage(ping=pb.Ping())
FRAME_PAIR = bytes.fromhex("813010857180" + "24cac2340e08")
SPEECH_METHOD_PATH = "/melwire.v1.Speech/Recognise"


def build_open_message(profile=PROFILE, **fields):
    return pb.ClientMessage(open=pb.Open(offers=[wire.build_offer(profile)], **fields))


def serialize_message(message):
    return message if isinstance(message, bytes | str) else message.SerializeToString()


def open_grpc_channel(server):
    return grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}", [("grpc.use_local_subchannel_pool", 1)])


def is_grpc_serving(server):
    with open_grpc_channel(server) as channel:
        response = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=60)
    return response.status == health_pb2.HealthCheckResponse.SERVING


def exchange_messages(server, transport, messages):
    """Return the replies, and the gRPC status or the WebSocket close code."""
    replies = []
    if transport == "grpc":
        with open_grpc_channel(server) as channel:
            call = channel.stream_stream(SPEECH_METHOD_PATH)(map(serialize_message, messages), timeout=120)
            try:
                replies.extend(map(pb.ServerMessage.FromString, call))
            except grpc.RpcError:
                assert replies, call.details()
            return replies, call.code()
    with connect(server.get_url("ws") + wire.WEBSOCKET_PATH) as websocket:
        with suppress(ConnectionClosed):
            for message in messages:
                websocket.send(serialize_message(message))
        try:
            replies.extend(map(pb.ServerMessage.FromString, websocket))
        except ConnectionClosed:
            assert replies
        return replies, websocket.close_code
