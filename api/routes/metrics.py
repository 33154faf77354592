"""Metrics for Prometheus."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from ..auth import Reader
from ..metrics import Metrics

router = APIRouter(tags=["Health"])


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(context: Reader) -> Response:
    """In Prometheus's text format."""
    of_server: Metrics = context.request.app.state.metrics
    return Response(await of_server.scrape(), media_type="text/plain; version=0.0.4; charset=utf-8")
