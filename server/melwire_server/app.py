"""The ASGI application of the HTTP port: health, metrics, and the routes of its gateways."""

from http import HTTPStatus

from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.middleware.cors import CORSMiddleware

from melwire_server.gateways import openai, rtp, web_ui, websocket
from melwire_server.origins import OriginCheckMiddleware
from melwire_server.service import Service

ROUTER_FACTORIES = [websocket.create_router, openai.create_router, rtp.create_router, web_ui.create_router]


def create_app(service: Service) -> FastAPI:
    app = FastAPI(openapi_url=None)
    if allowed_origins := service.settings.allowed_origin:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=allowed_origins,
            allow_methods=["GET", "HEAD", "POST"],
            allow_headers=["*"],  # SDKs add headers of their own
            allow_private_network=True,
            expose_headers=["location", "retry-after"],
        )
    app.add_middleware(OriginCheckMiddleware, settings=service.settings)  # added last, so it runs first

    @app.get("/healthz")
    async def get_liveness() -> Response:
        return PlainTextResponse("ok\n")

    @app.get("/readyz")
    async def get_readiness() -> Response:
        status = HTTPStatus.OK if service.is_ready else HTTPStatus.SERVICE_UNAVAILABLE
        return PlainTextResponse(f"{service.readiness}\n", status)

    @app.get("/metrics")
    async def get_metrics() -> Response:
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    for create_router in ROUTER_FACTORIES:
        app.include_router(create_router(service))
    return app
