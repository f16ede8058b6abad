"""The web application: the probes, the metrics and the API's routes."""

from functools import partial

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from sweeper.server.api import ENDPOINTS
from sweeper.server.routing import Server, error_response
from sweeper.service.worker import WorkerProcess


def application(process: WorkerProcess) -> Starlette:
    worker, server = process.worker, Server(process)

    # The probes are async so that they never queue behind requests that wait on the state.
    async def healthz(request: Request) -> Response:
        return JSONResponse({"alive": worker.alive}, 200 if worker.alive else 503)

    async def readyz(request: Request) -> Response:
        return JSONResponse({"ready": worker.ready}, 200 if worker.ready else 503)

    def scrape(request: Request) -> Response:
        return Response(generate_latest(process.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    routes = [Route("/healthz", healthz), Route("/readyz", readyz), Route("/metrics", scrape)]
    routes += [Route(e.path, partial(e.respond, server), methods=[e.method]) for e in ENDPOINTS]
    handlers = {HTTPException: error_response, 500: error_response}
    app = Starlette(routes=routes, exception_handlers=handlers)
    app.router.redirect_slashes = False  # a client that follows no redirect would see no error
    return app
