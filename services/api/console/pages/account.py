"""Signing in and out, and one's own password and tokens."""

from typing import Annotated

from fastapi import APIRouter, Form, Response

from services.api import sign_in, users
from services.api.console.links import within_console
from services.api.console.visit import SESSION_COOKIE, Anyone, Browser, Visit
from services.api.paging import Paged
from shared.problems import Refused

router = APIRouter()
Text = Annotated[str, Form(max_length=2000)]


@router.get("/sign-in")
async def show_sign_in(browser: Anyone, next: str = "/") -> Response:
    return await browser.page("sign_in", next=next, invited=None)


@router.post("/sign-in")
async def sign_in_by_password(browser: Anyone, name: Text, password: Text, next: Text = "/") -> Response:
    session = await sign_in.by_password(browser.deployment.store, name.strip(), password, browser.address)
    return _admit(browser, session, within_console(next))


@router.get("/sign-in/{link}")
async def show_link(browser: Anyone, link: str) -> Response:
    """Opening it does not spend it, since mail and chat programs open links to preview them."""
    return await browser.page("sign_in", invited=await sign_in.owner_of_link(browser.deployment.store, link))


@router.post("/sign-in/{link}")
async def sign_in_by_link(browser: Anyone, link: str) -> Response:
    session = await sign_in.by_link(browser.deployment.store, link)
    return _admit(browser, session, "/", "Signed in. To come back without a link, set a password under your name.")


def _admit(browser: Browser, session: str, address: str, notice: str = "") -> Response:
    response = browser.go(address, notice)
    browser.set_cookie(response, SESSION_COOKIE, session)
    return response


@router.post("/sign-out")
async def sign_out(visit: Visit) -> Response:
    await sign_in.sign_out(visit.caller, visit.secret)
    return visit.go("/sign-in", "You are signed out.")


@router.get("/account")
async def show_account(visit: Visit, window: Paged) -> Response:
    return await visit.page(
        "account",
        needs_old=await sign_in.needs_old_password(visit.caller, visit.secret),
        shortest=sign_in.PASSWORD_LENGTHS[0],
        tokens=await users.list_tokens(visit.caller, window, visit.caller.actor.name),
        window=window,
    )


@router.post("/account/password")
async def set_password(visit: Visit, new: Text, again: Text, old: Text = "") -> Response:
    if new != again:
        raise Refused("The two passwords differ.")
    await sign_in.set_password(visit.caller, visit.secret, old, new, visit.address)
    return visit.go("/account", "Your password is set, and your other sessions have ended.")
