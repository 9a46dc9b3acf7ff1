"""Someone using the console over plain HTTP, as a browser without scripts would."""

import os
import shutil
from html.parser import HTMLParser
from urllib.parse import urldefrag, urljoin

import httpx

from nightrounds.client import Client
from tests.harness import client_with


class Document(HTMLParser):
    """A page's text and elements."""

    def __init__(self, response):
        super().__init__()
        self.response, self.status, self.html = response, response.status_code, response.text
        self.elements, self.forms, self._pieces = [], [], []
        self.feed(self.html)
        self.text = " ".join("".join(self._pieces).split())

    def handle_starttag(self, tag, pairs):
        attributes = dict(pairs)
        self.elements.append((tag, attributes))
        self._pieces.append(" " if tag in ("td", "th", "li", "dd", "dt", "small") else "")
        if tag == "form":
            self.forms.append((attributes.get("action"), {}))
        elif tag == "input" and attributes.get("type") == "hidden":
            self.forms[-1][1][attributes["name"]] = attributes["value"]

    def handle_data(self, data):
        self._pieces.append(data)

    def __contains__(self, words):
        return words in self.text

    def __repr__(self):
        return f"<{self.status} {self.response.url.path}: {self.text}>"

    @property
    def links(self):
        found = [each["href"] for tag, each in self.elements if tag == "a"]
        return [urldefrag(urljoin(str(self.response.url), href)).url for href in found]

    @property
    def actions(self):
        return {action for action, fields in self.forms if "csrf" in fields}


class Visitor:
    def __init__(self, stack):
        self.stack = stack
        self.http = httpx.Client(base_url=stack.api_url, follow_redirects=True, trust_env=False, timeout=120)

    @classmethod
    def with_role(cls, stack, role, phi=False):
        """A new user, signed in."""
        return cls(stack).sign_in_as(client_with(stack, role, phi).user)

    def sign_in_as(self, user):
        self.user, link = user, sign_in_link(self.stack, user)
        ((_, fields),) = (form for form in self.get(link).forms if form[0])
        assert self.http.post(link, data=fields, follow_redirects=False).status_code == 303
        self.http.cookies.delete("nightrounds_notice")
        return self

    def get(self, address, **options):
        return Document(self.http.get(address, **options))

    def submit(self, page, action, files=None, **fields):
        """Sends the page's form, with its hidden fields."""
        hidden = next(hidden for target, hidden in page.forms if target == action)
        return Document(self.http.post(action, data=hidden | fields, files=files))

    def post(self, action, files=None, **fields):
        """Sends a form that no page need have offered."""
        token = next(hidden["csrf"] for _, hidden in self.get("/sign-in").forms if "csrf" in hidden)
        return Document(self.http.post(action, data={"csrf": token, **fields}, files=files))

    def context_in(self, browser):
        """Playwright's, signed in as this visitor."""
        context = browser.new_context(base_url=self.stack.api_url)
        context.add_cookies(
            [{"name": name, "value": value, "url": self.stack.api_url} for name, value in self.http.cookies.items()]
        )
        return context

    def home_of(self, project):
        """Home, turned to the page that has this pipeline alone."""
        names = [each["name"] for each in project.client.every("/pipelines")]
        return self.get("/", params={"limit": 1, "offset": names.index(project.name)})

    def crawl(self, start, within):
        """Every page that links lead to from `start`, among the addresses that `within` accepts."""
        pages, waiting = {}, [urljoin(self.stack.api_url, start)]
        while waiting:
            if (address := waiting.pop()) not in pages:
                pages[address] = self.get(address)
                is_page = pages[address].response.headers["content-type"].startswith("text/html")
                waiting += [link for link in pages[address].links if is_page and within(httpx.URL(link))]
        return pages


def sign_in_link(stack, user):
    return Client(stack.settings).post(f"/users/{user}/sign-in-links")["url"]


def find_chromium():
    names = (os.environ.get("CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)
