"""The web application, put together."""

import importlib
import pkgutil
from importlib.metadata import version
from types import ModuleType

from fastapi import APIRouter, Depends, FastAPI
from fastapi.staticfiles import StaticFiles
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from services.api import routes
from services.api.console import pages
from services.api.console.rendering import EDITION, STATIC
from services.api.console.visit import error_page
from services.api.errors import ProblemDocument, handle_errors
from services.api.feed import Feed
from services.api.storable import refuse_unstorable
from services.api.strangers import LimitStrangers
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
        dependencies=[Depends(refuse_unstorable)],
    )
    app.state.deployment, app.state.feed = deployment, feed
    app.add_middleware(LimitStrangers)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_UPLOAD_BYTES)
    handle_errors(app, error_page)
    schema = {"application/problem+json": {"schema": {"$ref": "#/components/schemas/ProblemDocument"}}}
    problem = {"model": ProblemDocument, "description": "An RFC 9457 problem document", "content": schema}
    for name, router in _routers(routes).items():
        app.include_router(router, prefix="/api/v1", tags=[name], responses={"4XX": problem})
    for router in _routers(pages).values():
        app.include_router(router, include_in_schema=False)
    app.mount(f"/static/{EDITION}", StaticFiles(directory=STATIC))
    return app


def _routers(package: ModuleType) -> dict[str, APIRouter]:
    names = [module.name for module in pkgutil.iter_modules(package.__path__)]
    return {name: importlib.import_module(f"{package.__name__}.{name}").router for name in names}
