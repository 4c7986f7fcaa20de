"""The forms of `redis_url`."""

import pytest

from stepwell._redis.url import RedisUrl
from stepwell.errors import ConfigError


@pytest.mark.parametrize("text", ["redis://u:p%2Fw@one/2", "\ufeffREDIS://u:p%2fw@one:6379/2/\r\n"])
def test_a_url_means_the_same_however_it_was_saved(text):
    url = RedisUrl.parse(text)

    assert url.addresses == [("one", 6379)]
    assert url.options == {"username": "u", "password": "p/w", "db": 2}


def test_sentinels_have_their_own_credentials_and_share_tls():
    url = RedisUrl.parse("rediss+sentinel://:da@ta@one,[::1]:7/my%20main/3?sentinel_password=a+b%26=")

    assert (url.addresses, url.primary_name) == ([("one", 26379), ("::1", 7)], "my main")
    assert url.options == {"ssl": True, "username": None, "password": "da@ta", "db": 3}
    assert url.sentinel_options == {"ssl": True, "username": None, "password": "a+b&="}
    assert url.location == "rediss+sentinel://one,[::1]:7/my%20main/3"


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("hunter2@host", "redis://"),
        ("redis://:12/hunter2@host", "percent-encode"),
        ("redis://:12?hunter2@host", "percent-encode"),
        ("redis://:hunter2#@host", "percent-encode"),
        ("redis://user:hunter2", "host:port"),
        ("redis://:hunter2@one,", "host:port"),
        ("redis://:hunter2@host:65536", "host:port"),
        ("redis://host/hunter2", "database's number"),
        ("redis://host?password=hunter2", "option other than"),
        ("redis://host?sentinel_password=hunter2", "needs redis\\+sentinel"),
        ("redis://:hunter2@host?ssl_ca_certs=ca.pem", "needs rediss"),
        ("rediss://:hunter2@host?ssl_ca_certs=absent.pem", "ssl_ca_certs must be a file"),
        ("redis://host?socket_timeout=hunter2", "seconds"),
        ("redis+sentinel://:hunter2@host", "name the primary"),
        ("redis+sentinel://host/main?sentinel_password=a&hunter2", "option other than"),
        ("unix://hunter2", "socket"),
    ],
)
def test_a_malformed_url_gets_advice_that_quotes_none_of_it(text, advice):
    with pytest.raises(ConfigError, match=advice) as caught:
        RedisUrl.parse(text)

    assert "hunter2" not in str(caught.value)
