"""The console's addresses. A name is always quoted, so it can never be more than a name."""

from urllib.parse import quote, urlencode


def pipeline(name: str, *parts: object, **query: object) -> str:
    return _address(["pipelines", name, *parts], query)


def run(id: int, *parts: object, **query: object) -> str:
    return _address(["runs", id, *parts], query)


def _address(parts: list[object], query: dict[str, object]) -> str:
    given = {name: value for name, value in query.items() if value}
    return "".join(f"/{quote(str(part))}" for part in parts) + (f"?{urlencode(given)}" if given else "")


def within_console(address: str) -> str:
    """Where a sign-in may lead. Browsers read `//host` and `/\\host` as another site, and skip tabs."""
    is_ours = address.startswith("/") and not address.startswith(("//", "/\\")) and address.isprintable()
    return address if is_ours else "/"
