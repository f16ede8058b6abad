"""The routes."""

from functools import partial

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from sweeper.server.api import ENDPOINTS
from sweeper.server.routing import Service, problem
from sweeper.telemetry.metrics import Metrics
from sweeper.worker.worker import Worker


def application(worker: Worker, metrics: Metrics, service: Service) -> Starlette:
    # The probes are async so that they never queue behind requests that wait on the state.
    async def healthz(request: Request) -> Response:
        return JSONResponse({"alive": worker.alive}, 200 if worker.alive else 503)

    async def readyz(request: Request) -> Response:
        return JSONResponse({"ready": worker.ready}, 200 if worker.ready else 503)

    def scrape(request: Request) -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    routes = [Route("/healthz", healthz), Route("/readyz", readyz), Route("/metrics", scrape)]
    routes += [Route(e.path, partial(e.answer, service), methods=[e.method]) for e in ENDPOINTS]
    app = Starlette(routes=routes, exception_handlers={HTTPException: problem, 500: problem})
    app.router.redirect_slashes = False  # a client that follows no redirect would see no error
    return app
