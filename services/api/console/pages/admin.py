"""Users, tokens and the audit log."""

from typing import Annotated

from fastapi import APIRouter, Form, Query, Response
from pydantic import Field

from services.api import sign_in, users
from services.api.access import Role
from services.api.caller import Id
from services.api.console.links import within_console
from services.api.console.visit import BlankIsNone, Visit
from services.api.paging import Paged, Window
from services.api.users import AuditFilter, Permissions, TokenRequest

router = APIRouter(prefix="/admin")


class UserForm(Permissions):
    name: str
    active: bool = False
    """A box that is not ticked is not sent."""
    is_new: bool = False


class TokenForm(TokenRequest):
    user: str
    days: Annotated[int | None, BlankIsNone] = Field(default=None, ge=1, le=3650)


@router.get("/users")
async def list_users(visit: Visit, window: Paged) -> Response:
    found = await users.list_users(visit.caller, window)
    return await visit.page("admin/users", users=found, window=window, roles=list(Role))


@router.post("/users")
async def save_user(visit: Visit, form: Annotated[UserForm, Form()]) -> Response:
    permissions = Permissions(role=form.role, phi=form.phi, active=form.active)
    user = await users.save_user(visit.caller, form.name.strip(), permissions, is_new=form.is_new)
    hint = " Give them a sign-in link." if form.is_new else ""
    return visit.go("/admin/users", f"Saved {user.name}.{hint}")


@router.post("/links")
async def create_link(visit: Visit, user: Annotated[str, Form()]) -> Response:
    link = await sign_in.create_link(visit.caller, user)
    return await visit.page("admin/secret", what=f"A link that signs {user} in once", secret=link.url)


@router.get("/tokens")
async def list_tokens(visit: Visit, window: Paged) -> Response:
    return await visit.page(
        "admin/tokens",
        users=await users.list_users(visit.caller, Window(limit=1000)),
        tokens=await users.list_tokens(visit.caller, window),
        window=window,
    )


@router.post("/tokens")
async def create_token(visit: Visit, form: Annotated[TokenForm, Form()]) -> Response:
    made = await users.create_token(visit.caller, form.user, TokenRequest(label=form.label, days=form.days))
    return await visit.page("admin/secret", what=f"A token for {made.user}", secret=made.token)


@router.post("/tokens/{id}/revoke")
async def revoke_token(visit: Visit, id: Id, back: Annotated[str, Form()] = "/") -> Response:
    await users.revoke_token(visit.caller, id)
    return visit.go(within_console(back), f"Token {id} is revoked.")


@router.get("/audit")
async def read_audit(visit: Visit, wanted: Annotated[AuditFilter, Query()]) -> Response:
    return await visit.page("admin/audit", entries=await users.read_audit(visit.caller, wanted), wanted=wanted)
