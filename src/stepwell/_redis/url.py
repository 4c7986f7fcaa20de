"""Parses the setting `redis_url`. No message here quotes it, since a typo can put a password anywhere in it."""

import dataclasses
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from stepwell.errors import ConfigError

_URL = re.compile(
    r"(?P<scheme>rediss?(?:\+sentinel)?|unix)://(?:(?P<user>[^/?#:]*)(?::(?P<password>[^/?#]*))?@)?"
    r"(?P<hosts>[^/?#@]*)(?P<path>/[^?#@]*)?(?:\?(?P<query>[^#@]*))?",
    re.IGNORECASE,
)
_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-fA-F:.]+)\]|(?P<name>[\w.-]+))(?::(?P<port>[0-9]{1,5}))?", re.ASCII)


def _file(text: str) -> str:
    Path(text).open("rb").close()
    return text


def _seconds(text: str) -> float:
    if not 0 < float(text) < 3600:
        raise ValueError
    return float(text)


_OPTIONS: dict[str, tuple[Callable[[str], object], str]] = {
    "ssl_ca_certs": (_file, "a file that can be read"),
    "ssl_certfile": (_file, "a file that can be read"),
    "ssl_keyfile": (_file, "a file that can be read"),
    "ssl_check_hostname": (lambda text: {"true": True, "false": False}[text.lower()], "true or false"),
    "sentinel_username": (str, "text"),
    "sentinel_password": (str, "text"),
    "socket_timeout": (_seconds, "a number of seconds"),
    "socket_connect_timeout": (_seconds, "a number of seconds"),
}


@dataclasses.dataclass(frozen=True, repr=False)
class RedisUrl:
    """Holds the parts of a Redis URL: the servers, and redis-py's options for them."""

    location: str
    """The URL without its credentials and options, for messages."""
    addresses: list[tuple[str, int]]
    """One server, some nodes of a cluster, or the sentinels. Empty for a Unix socket."""
    primary_name: str | None
    """What the sentinels call the primary, if the addresses are theirs."""
    options: dict[str, Any]
    """redis-py's arguments for a server that holds data."""
    sentinel_options: dict[str, Any]

    @classmethod
    def parse(cls, text: str) -> "RedisUrl":
        if not (url := _URL.fullmatch(text.strip().removeprefix("\ufeff"))):
            raise _malformed("write one such as redis://user:password@host:6379, and percent-encode any / ? # @ & or %")
        scheme, path = url["scheme"].lower(), url["path"] or ""
        tls, sentinel = scheme.startswith("rediss"), scheme.endswith("+sentinel")
        options = _read_options(url["query"] or "", tls=tls, sentinel=sentinel)
        credentials = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
        sentinel_options = options | credentials
        options |= {"username": unquote(url["user"] or "") or None, "password": unquote(url["password"] or "") or None}
        location = f"{scheme}://{url['hosts']}{path}"
        if scheme == "unix":
            if url["hosts"] or not path:
                raise _malformed("write a socket as unix:///path/to/redis.sock")
            return cls(location, [], None, options | {"unix_socket_path": unquote(path)}, {})
        addresses = [_read_address(one.strip(), 26379 if sentinel else 6379) for one in url["hosts"].split(",")]
        parts = [part for part in path.split("/") if part]
        if sentinel and not parts:
            raise _malformed("name the primary after the sentinels, as in redis+sentinel://one,two,three/mymaster")
        name = unquote(parts.pop(0)) if sentinel else None
        if not re.fullmatch("[0-9]{0,5}", database := "/".join(parts)):
            raise _malformed("only a database's number can end its path")
        return cls(location, addresses, name, options | {"db": int(database or 0)}, sentinel_options)

    def describe(self, error: BaseException) -> str:
        """Return an error's text without any password.

        A server that does not know a command quotes its arguments, and so can quote a password.
        """
        text = str(error).rstrip(".") or "no answer in time"
        for secret in filter(None, (self.options["password"], self.sentinel_options.get("password"))):
            text = text.replace(secret, "[secret]")
        return text


def _read_address(text: str, default_port: int) -> tuple[str, int]:
    if not (host := _HOST.fullmatch(text)) or not 0 < (port := int(host["port"] or default_port)) < 2**16:
        raise _malformed("write each server as host:port, with commas between them")
    return host["v6"] or host["name"], port


def _read_options(query: str, *, tls: bool, sentinel: bool) -> dict[str, Any]:
    options: dict[str, Any] = {"ssl": True} if tls else {}
    # Not parse_qsl, which would turn the + of a generated password into a space.
    for pair in filter(None, query.split("&")):
        name, _, value = pair.partition("=")
        if (name := name.lower()) not in _OPTIONS:
            raise _malformed(f"it has an option other than {', '.join(_OPTIONS)}")
        if name.startswith("ssl_") and not tls:
            raise _malformed(f"{name} needs rediss:// or rediss+sentinel://")
        if name.startswith("sentinel_") and not sentinel:
            raise _malformed(f"{name} needs redis+sentinel:// or rediss+sentinel://")
        read, expected = _OPTIONS[name]
        try:
            options[name] = read(unquote(value))
        except (ValueError, KeyError, OSError):
            raise _malformed(f"{name} must be {expected}") from None
    return options


def _malformed(advice: str) -> ConfigError:
    return ConfigError(f"the Redis URL is malformed: {advice}")
