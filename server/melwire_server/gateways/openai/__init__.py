"""The routes of OpenAI's speech-to-text API."""

import time
from functools import partial
from pathlib import PurePath

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from melwire.errors import UnauthorisedError, UnsupportedError
from melwire_server.auth import parse_bearer_key
from melwire_server.gateways.openai.transcriptions import handle_transcription
from melwire_server.gateways.uploads.errors import build_error_body, build_error_response
from melwire_server.gateways.uploads.response import UploadResponse
from melwire_server.service import Service

# Some clients look up their model in /v1/models first. A transcription request accepts any model name.
MODEL_ALIASES = ("whisper-1", "gpt-4o-transcribe", "gpt-4o-mini-transcribe", "gpt-transcribe")


def create_router(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1")
    models = {
        name: {"id": name, "object": "model", "created": int(time.time()), "owned_by": "melwire"}
        for name in (PurePath(service.settings.model).name, *MODEL_ALIASES)
    }

    def require_key(request: Request, response: Response) -> Response:
        """Return `response`, or a 401 if the request lacks a valid API key."""
        try:
            service.authenticate_peer(parse_bearer_key(request.headers.get("authorization")))
        except UnauthorisedError as error:
            return build_error_response(error)
        return response

    @router.post("/audio/transcriptions")
    async def create_transcription() -> Response:
        return UploadResponse(service, partial(handle_transcription, service))

    @router.post("/audio/translations")
    async def reject_translation(request: Request) -> Response:
        error = UnsupportedError("this server transcribes, and does not translate")
        return require_key(request, build_error_response(error))

    @router.get("/models")
    async def list_models(request: Request) -> Response:
        return require_key(request, JSONResponse({"object": "list", "data": list(models.values())}))

    @router.get("/models/{name:path}")
    async def get_model(request: Request, name: str) -> Response:
        if name in models:
            return require_key(request, JSONResponse(models[name]))
        error_body = build_error_body(404, f"there is no model {name[:80]!r}", "model_not_found", "model")
        return require_key(request, JSONResponse(error_body, 404))

    return router
