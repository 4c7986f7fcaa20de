"""A test's own tenant, and its two ways into the console."""

import contextlib
import copy
import html
import re
import ssl
import uuid

import httpx

from stepwell import Client
from stepwell_observer.console.cookies import CREDENTIAL
from tests.support.probing import Chat

# Each client would otherwise load every public authority.
_NO_AUTHORITIES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class Tenant(contextlib.ExitStack):
    def __init__(self, deployment):
        super().__init__()
        self.name, self._deployment = uuid.uuid4().hex, copy.copy(deployment)
        self.key = self.new_key("operator")
        self.client = self._deployment.client = self.enter_context(Client(deployment.address, self.key))
        self.web = self.visit(self.key)

    def new_key(self, role, user=None):
        return self._deployment.key(tenant=self.name, role=role, user=user)

    def chat(self, id=None):
        return Chat(self._deployment, id)

    def visit(self, key=None):
        cookies = {CREDENTIAL: key} if key else {}
        options = {"timeout": 60, "trust_env": False, "verify": _NO_AUTHORITIES}
        return self.enter_context(httpx.Client(base_url=self._deployment.console, cookies=cookies, **options))


def words(response, status=200):
    """A page's text, on one line."""
    assert response.status_code == status, response.text
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())


def field(response, name):
    return html.unescape(re.search(f'name="{name}" value="([^"]*)"', response.text)[1])


def link(response, text):
    found = re.search(f'href="([^"]*)"[^>]*>{text}', response.text)
    return found and html.unescape(found[1])


def listed_runs(response):
    assert response.status_code == 200, response.text
    return re.findall('id="run-([^"]*)"', response.text)
