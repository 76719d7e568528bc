"""Routes that tell how the service is doing."""

from typing import Any

from fastapi import APIRouter, HTTPException, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from kmdr_service.api.routes.common import TheService
from kmdr_service.version import VERSION

router = APIRouter(tags=["Status"])


@router.get("/v1/cluster")
def describe_cluster(service: TheService) -> dict[str, Any]:
    """The workers with their devices, the dashboard's link, and the device that serves predictions."""
    serving = {"device": service.device.kind, "device_name": service.device.name}
    return service.cluster.describe() | {"serving": serving}


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz")
async def check_health(service: TheService) -> dict[str, Any]:
    """The server is alive. Needs no key, and tells whether the other routes do."""
    return {"status": "ok", "version": VERSION, "needs_key": bool(service.settings.api_key)}


@router.head("/readyz", include_in_schema=False)
@router.get("/readyz")
def check_readiness(service: TheService) -> dict[str, str]:
    """The server can predict, whatever the state of the cluster. Needs no key."""
    if fault := service.device.fault():
        raise HTTPException(503, f"the device cannot predict ({fault}); restart the server")
    return {"status": "ready", "device": service.device.kind}


@router.get("/metrics", response_class=Response)
def export_metrics(service: TheService) -> Response:
    """In Prometheus's text format."""
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)
