"""The web application, put together."""

import importlib
import pkgutil
from importlib.metadata import version

from fastapi import FastAPI
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from services.api import routes
from services.api.errors import ProblemDocument, handle_errors
from services.api.feed import Feed
from shared.definitions.limits import MAX_UPLOAD_BYTES
from shared.worker.deployment import Deployment


def create_app(deployment: Deployment, feed: Feed) -> FastAPI:
    # FastAPI's documentation pages load their scripts from the internet, so only the document is served.
    app = FastAPI(
        title="Nightrounds",
        version=version("nightrounds"),
        openapi_url="/api/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
    )
    app.state.deployment, app.state.feed = deployment, feed
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_UPLOAD_BYTES)
    handle_errors(app)
    schema = {"application/problem+json": {"schema": {"$ref": "#/components/schemas/ProblemDocument"}}}
    problem = {"model": ProblemDocument, "description": "An RFC 9457 problem document", "content": schema}
    for module in pkgutil.iter_modules(routes.__path__):
        router = importlib.import_module(f"{routes.__name__}.{module.name}").router
        app.include_router(router, prefix="/api/v1", tags=[module.name], responses={"4XX": problem})
    return app
