"""The setting `redis_url`. Nothing here connects."""

from urllib.parse import quote

from hypothesis import given
from hypothesis import strategies as st

from stepwell._redis.url import RedisUrl
from stepwell.errors import ConfigError
from tests.fuzz.effort import examples
from tests.fuzz.inputs import TEXTS, in_any_case, mutated

PASSWORD = "hunter2hunter2"
URLS = [
    f"redis://ann:{PASSWORD}@localhost:6379/2?socket_timeout=1.5",
    f"rediss+sentinel://:{PASSWORD}@one,[::1]:26380/primary/1?sentinel_password={PASSWORD}&ssl_check_hostname=false",
    f"unix://:{PASSWORD}@/run/redis.sock",
]
_ADDRESSES = st.lists(
    st.tuples(st.sampled_from(["localhost", "a_b-c.d", "127.0.0.1", "::1"]), st.none() | st.integers(1, 65_535)),
    min_size=1,
    max_size=3,
)


@examples(40)
@given(st.data(), st.booleans(), TEXTS, TEXTS, _ADDRESSES, st.none() | TEXTS.filter(bool), st.integers(0, 99))
def test_a_url_gives_back_the_parts_that_it_was_made_of(data, tls, user, password, addresses, primary, database):
    scheme = data.draw(in_any_case("redis" + "s" * tls + "+sentinel" * bool(primary)))
    hosts = [(f"[{host}]" if ":" in host else host) + (f":{port}" if port else "") for host, port in addresses]
    tail = f"/{quote(primary, '')}/{database}?Sentinel_Password={quote(password, '+')}" if primary else f"/{database}"
    before, after = data.draw(st.sampled_from([("", ""), ("\ufeff", "\r\n"), (" ", "\n")]))

    url = RedisUrl.parse(f"{before}{scheme}://{quote(user, '')}:{quote(password, '')}@{','.join(hosts)}{tail}{after}")

    assert url.addresses == [(host, port or (26_379 if primary else 6379)) for host, port in addresses]
    assert url.primary_name == primary
    credentials = {"username": user or None, "password": password or None}
    assert url.options == credentials | {"db": database} | ({"ssl": True} if tls else {})
    assert url.sentinel_options["password"] == (password if primary else None)


@examples(100)
@given(st.sampled_from(URLS).flatmap(mutated))
def test_a_url_with_slips_is_read_or_refused_without_its_password(text):
    try:
        url = RedisUrl.parse(text)
    except ConfigError as error:
        assert str(error).startswith("the Redis URL is malformed: ") and PASSWORD not in str(error)
    else:
        assert all(0 < port < 2**16 for _, port in url.addresses)
        assert f":{PASSWORD}@" not in url.location
