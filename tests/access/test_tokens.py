import asyncio
import base64
import hmac
import json
import os
import time

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from stepwell._auth import access, tokens
from stepwell._auth.access import Access
from stepwell._auth.principal import Principal, Role
from stepwell._concurrency.tasks import Tasks
from stepwell._config import load_settings
from stepwell._config.access import AuthSettings
from stepwell._config.project import drop_secrets
from stepwell.errors import ConfigError, Unauthenticated, Unavailable
from tests.access.conftest import SECRET
from tests.access.issuer import issuing
from tests.docs.pages import snippet
from tests.support.waiting import eventually

ANN = Principal("acme", "ann", Role.CALLER)
SHARED = "1234567890" * 4


@pytest.fixture
def issuer():
    with issuing() as issuer:
        yield issuer


@pytest.fixture
async def checker(issuer, monkeypatch):
    """`checker(**settings)` gives a service's `identify`, which remembers no token."""
    monkeypatch.setattr(access, "TRUSTED_SECONDS", 0)
    tasks = Tasks()
    yield lambda **more: Access(AuthSettings(secret=SECRET, jwt=issuer.settings | more), None, None, tasks).identify
    await tasks.close()


async def refusal(identify, token):
    try:
        await identify(token)
    except (Unauthenticated, Unavailable) as error:
        return error


def by_hand(header, claims, sign):
    """A token that no library would agree to make."""

    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    signed = b".".join(encode(json.dumps(part).encode()) for part in (header, claims))
    return (signed + b"." + encode(sign(signed))).decode()


async def test_each_kind_of_asymmetric_key_is_taken(issuer, checker):
    key = rsa.generate_private_key(65537, 2048)
    issuer.published.append({"kty": "not invented yet", "kid": "new"})
    issuer.add_key("rsa", key, "RS256", alg="RS256")
    issuer.add_key("pss", key, "PS256")
    issuer.add_key("ed", ed25519.Ed25519PrivateKey.generate(), "EdDSA")
    identify = checker()

    assert [await identify(issuer.token(kid)) for kid in issuer.keys] == [ANN] * 4
    assert issuer.fetches == 1


async def test_a_token_that_is_wrong_in_any_way_is_refused(issuer, checker):
    shared = b"s" * 32
    issuer.published.append({"kty": "oct", "kid": "shared", "k": base64.urlsafe_b64encode(shared).decode()})
    issuer.add_key("for-encryption", use="enc")
    issuer.add_key("short", rsa.generate_private_key(65537, 1024), "RS256")
    public = issuer.keys["first"][0].public_key()
    pem = public.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    claims, identify = issuer.claims(), checker()
    with pytest.warns(jwt.InsecureKeyLengthWarning):
        short = issuer.token("short")
    wrong = {
        "issuer": issuer.token(iss="https://login.tes"),
        "no issuer": issuer.token(iss=None),
        "audience": issuer.token(aud="another"),
        "no audience": issuer.token(aud=None),
        "expired": issuer.token(exp=time.time() - 60),
        "no expiry": issuer.token(exp=None),
        "endless": issuer.token(exp=float("inf")),
        "early": issuer.token(nbf=time.time() + 600),
        "no tenant": issuer.token(tenant=None),
        "many tenants": issuer.token(tenant=["acme", "globex"]),
        "no user": issuer.token(sub=None),
        "empty user": issuer.token(sub=""),
        "long user": issuer.token(sub="x" * 257),
        "huge": issuer.token(padding="x" * 20_000),
        "another's key": jwt.encode(claims, ec.generate_private_key(ec.SECP256R1()), "ES256", {"kid": "first"}),
        "a key for encryption": issuer.token("for-encryption"),
        "a short key": short,
        "a shared key": jwt.encode(claims, shared, "HS256", {"kid": "shared"}),
        "unsigned": by_hand({"alg": "none", "kid": "first"}, claims, lambda _: b""),
        "the public key as a secret": by_hand(
            {"alg": "HS256", "kid": "first"}, claims, lambda signed: hmac.digest(pem, signed, "sha256")
        ),
        "another kind of key": by_hand({"alg": "RS256", "kid": "first"}, claims, lambda _: b"x"),
        "an odd header": by_hand({"alg": ["ES256"], "kid": {}}, claims, lambda _: b"x"),
        "no token": "a.b.ü",
    }

    refusals = {name: type(await refusal(identify, token)) for name, token in wrong.items()}

    assert refusals == dict.fromkeys(wrong, Unauthenticated)
    assert await identify(issuer.token(aud=["another", "stepwell"])) == ANN


async def test_a_token_with_no_audience_is_taken_from_the_listed_clients(issuer, checker):
    identify, both = checker(audience=None, client_ids=["web", "phone"]), checker(client_ids=["web"])
    wrong = [
        (identify, issuer.token(aud=None)),
        (identify, issuer.token(aud=None, client_id="we")),
        (identify, issuer.token(aud=None, client_id=["web"])),
        (identify, issuer.token(aud="another-api", client_id="web")),
        (both, issuer.token(aud=None, client_id="web")),
        (both, issuer.token(client_id="phone")),
    ]

    assert await identify(issuer.token(aud=None, client_id="phone")) == await both(issuer.token(client_id="web")) == ANN
    assert {type(await refusal(*pair)) for pair in wrong} == {Unauthenticated}


async def test_a_shared_secret_checks_only_its_own_algorithms(issuer, checker):
    alone, beside = checker(jwks_url=None, secret=SHARED), checker(secret=SHARED)
    claims, public = issuer.claims(), issuer.keys["first"][0].public_key()
    pem = public.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    good = jwt.encode(claims, SHARED, "HS256")
    wrong = [
        jwt.encode(claims, SHARED[::-1], "HS256"),
        jwt.encode(claims, SECRET, "HS256"),
        jwt.encode(issuer.claims(aud="anon"), SHARED, "HS256"),
        jwt.encode(issuer.claims(sub=None, role="service_role"), SHARED, "HS256"),
        by_hand({"alg": "none"}, claims, lambda _: b""),
        by_hand({"alg": "HS256", "kid": "first"}, claims, lambda signed: hmac.digest(pem, signed, "sha256")),
        by_hand({"alg": "ES256"}, claims, lambda signed: hmac.digest(SHARED.encode(), signed, "sha256")),
    ]

    assert [await alone(good), await beside(good), await beside(issuer.token())] == [ANN] * 3
    assert isinstance(await refusal(alone, issuer.token()), Unauthenticated)
    assert {type(await refusal(one, token)) for one in (alone, beside) for token in wrong} == {Unauthenticated}


@pytest.fixture
def configured(tmp_path, monkeypatch):
    """`configured(secret)` gives the `identify` of the manual's config for Supabase, with that secret."""
    (config := tmp_path / "stepwell.toml").write_text(snippet("docs/guides/access.md", "supabase.co"))
    monkeypatch.setenv("STEPWELL_AUTH__SECRET", SECRET)

    def load(secret):
        monkeypatch.setenv("STEPWELL_AUTH__JWT__SECRET", secret)
        return Access(load_settings(config).auth, None, None, Tasks()).identify

    return load


async def test_the_shared_secret_comes_from_the_environment_and_is_then_hidden(issuer, configured):
    claims = issuer.claims(iss="https://PROJECT.supabase.co/auth/v1", aud="authenticated", role="authenticated")

    assert await configured(f"{SHARED}\n")(jwt.encode(claims, SHARED)) == Principal("default", "ann", Role.CALLER)
    drop_secrets(["STEPWELL_AUTH__JWT__SECRET"])
    assert "STEPWELL_AUTH__JWT__SECRET" not in os.environ


@pytest.mark.parametrize(
    ("secret", "cause"),
    [
        ("", "has no key"),
        (SHARED[:31], "could be guessed"),
        (f"-----BEGIN PUBLIC KEY-----{SHARED}", "give jwks_url"),
        (SECRET, "give each its own"),
    ],
    ids=["absent", "short", "public", "the services' own"],
)
def test_an_unsafe_shared_secret_is_refused_at_start(configured, secret, cause):
    with pytest.raises(ConfigError, match=cause) as refused:
        configured(secret)

    assert SHARED[:31] not in str(refused.value) and SECRET not in str(refused.value)


@pytest.mark.parametrize(
    ("given", "role"),
    [("Admin", "admin"), (["x", "approver"], "approver"), (["approver", "admin"], "admin"), ("operator", "caller")],
)
async def test_the_role_is_the_highest_that_a_token_may_have(issuer, checker, given, role):
    assert (await checker()(issuer.token(role=given))).role == role


async def test_claims_can_have_other_names(issuer, checker):
    token = issuer.token(uid=7, realm={"roles": ["approver"]}, role="admin", **{"https://shop.test/org": "globex"})

    renamed = checker(tenant_claim="https://shop.test/org", user_claim="uid", role_claim="realm.roles")

    assert await renamed(token) == Principal("globex", "7", Role.APPROVER)
    assert await checker(tenant_claim="", role_claim="")(token) == Principal("default", "ann", Role.CALLER)


async def test_a_token_is_not_remembered_past_its_expiry(issuer, checker, monkeypatch):
    monkeypatch.setattr(access, "TRUSTED_SECONDS", 3600)
    identify = checker()
    await identify(issuer.token())
    token = issuer.token(exp=time.time() - 9)
    await refusal(identify, token)

    assert "expired" in str(await eventually(lambda: refusal(identify, token)))


async def test_a_new_key_is_fetched_and_a_withdrawn_one_ends(issuer, checker, monkeypatch):
    monkeypatch.setattr(tokens, "MIN_REFRESH_SECONDS", 0)
    identify = checker()
    await identify(issuer.token())

    issuer.add_key("second")
    assert await identify(issuer.token("second")) == ANN
    del issuer.published[0]
    monkeypatch.setattr(tokens, "REFRESH_SECONDS", 0)

    assert isinstance(await eventually(lambda: refusal(identify, issuer.token())), Unauthenticated)


async def test_unknown_keys_do_not_flood_the_issuer(issuer, checker, monkeypatch):
    monkeypatch.setattr(tokens, "MIN_REFRESH_SECONDS", 3600)
    identify, key = checker(), issuer.keys["first"]
    made_up = [jwt.encode(issuer.claims(), *key, {"kid": str(number)}) for number in range(20)]

    refusals = await asyncio.gather(*(refusal(identify, token) for token in made_up))
    refusals += [await refusal(identify, token) for token in made_up]

    assert ({type(one) for one in refusals}, issuer.fetches) == ({Unauthenticated}, 1)


async def test_known_keys_serve_through_an_outage_for_a_time(issuer, checker, monkeypatch):
    monkeypatch.setattr(tokens, "MIN_REFRESH_SECONDS", 0)
    identify = checker()
    await identify(issuer.token())
    issuer.add_key("second")
    issuer.answering.clear()

    waiting = asyncio.create_task(refusal(identify, issuer.token("second")))
    await eventually(lambda: issuer.fetches == 2)
    assert (await identify(issuer.token()), waiting.done()) == (ANN, False)
    issuer.down = True
    issuer.answering.set()

    assert isinstance(await waiting, Unavailable)
    assert await identify(issuer.token()) == ANN
    with monkeypatch.context() as later:
        later.setattr(tokens, "KEPT_SECONDS", 0)
        assert isinstance(await refusal(identify, issuer.token()), Unavailable)
    issuer.down = False
    assert await identify(issuer.token("second")) == ANN
