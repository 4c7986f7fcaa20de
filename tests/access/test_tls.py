import asyncio
import functools
import ssl

import grpc
import httpx
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from pydantic import SecretStr
from starlette.responses import PlainTextResponse

from stepwell import AsyncClient, Client, Tls
from stepwell._auth.dialer import Dialer
from stepwell._config import Settings
from stepwell._serving.host import Host
from stepwell._wire.tls import server_credentials
from stepwell.errors import ConfigError, Unavailable
from stepwell.v1 import key_pb2, key_pb2_grpc, provider_pb2_grpc
from stepwell_state.service import setup
from tests.access.certificates import Authority
from tests.hosted.provider import Billing
from tests.support.redis import free_port
from tests.support.waiting import eventually


@pytest.fixture
def strangers(tmp_path):
    return Authority(tmp_path)


def settings_for(own, **more):
    return Settings(tls={"ca": own.ca, "cert": own.cert, "key": own.key, **more})


async def serve_nothing(host):
    host.serve_http(PlainTextResponse("hello"))


async def health_of(channel):
    async with channel:
        return (await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())).status


async def test_mutual_tls_takes_only_a_client_that_the_authority_vouches_for(stepwell, tls, strangers):
    foreign = strangers.identity("client")

    async def is_told_why(tls):
        async with AsyncClient(stepwell.address, stepwell.api_key, tls=tls) as client:
            with pytest.raises(Unavailable) as raised:
                await client.tools()
        return "STEPWELL_TLS__CA" in str(raised.value)

    wrong = [None, Tls(), Tls(tls.ca), Tls(tls.ca, foreign.cert, foreign.key), Tls(foreign.ca, tls.cert, tls.key)]
    await asyncio.gather(*(eventually(functools.partial(is_told_why, one)) for one in wrong))
    async with AsyncClient(f"tls://{stepwell.address}", stepwell.api_key, tls=tls) as client:
        assert await client.tools()


@pytest.mark.parametrize("mutual", [False, True])
async def test_the_http_port_has_the_same_tls(authority, tls, mutual):
    anonymous, known = (ssl.create_default_context(cafile=tls.ca) for _ in range(2))
    known.load_cert_chain(tls.cert, tls.key)

    async def is_served(scheme, trust):
        async with httpx.AsyncClient(verify=trust, trust_env=False) as client:
            try:
                return (await client.get(f"{scheme}://{host.http_address}")).text == "hello"
            except httpx.TransportError:
                return False

    host = Host(settings_for(authority.identity("web"), mutual=mutual), "127.0.0.1", 0)
    async with host.running(serve_nothing):
        served = [await is_served("https", known), await is_served("https", anonymous), await is_served("http", known)]

    assert served == [True, not mutual, False]


async def test_the_health_port_is_plain_and_serves_nothing_else(authority, standalone_url, database_url):
    own, port = authority.identity("probed"), free_port()
    stores = {"redis_url": standalone_url, "database_url": SecretStr(database_url)}
    settings = settings_for(own, mutual=True).model_copy(update=stores)
    seen = []

    async def probe():
        seen.append(await health_of(grpc.aio.insecure_channel(f"127.0.0.1:{port}")))

    async with Host(settings, "127.0.0.1", 0, health_port=port).running(setup) as host:
        host.drains.append(probe)
        await probe()
        async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as plain:
            with pytest.raises(grpc.RpcError) as refusal:
                await key_pb2_grpc.KeyServiceStub(plain).ListKeys(key_pb2.ListKeysRequest())

    assert refusal.value.code() is grpc.StatusCode.UNIMPLEMENTED
    assert seen == [health_pb2.HealthCheckResponse.SERVING, health_pb2.HealthCheckResponse.NOT_SERVING]


async def test_a_replica_that_is_called_by_its_address_shows_the_name_of_its_service(authority):
    own = authority.identity("replica", host="scheduler.test")
    async with Host(settings_for(own), "127.0.0.1", 0).running(serve_nothing) as host:
        dialer = Dialer(tls=Tls(own.ca))

        for address in ("scheduler.test:50051", "dns:///scheduler.test:50051"):
            assert await health_of(dialer.channel(host.address, certified_as=address))
        with pytest.raises(grpc.RpcError):
            await health_of(dialer.channel(host.address))


async def test_files_with_a_byte_order_mark_and_crlf_work(authority, tmp_path):
    own = authority.identity("windows")
    saved = Tls(*(tmp_path / name for name in ("ca", "cert", "key")))
    for clean, file in zip(vars(own).values(), vars(saved).values(), strict=True):
        file.write_bytes(b"\xef\xbb\xbf" + clean.read_bytes().replace(b"\n", b"\r\n"))

    async with Host(settings_for(saved, mutual=True), "127.0.0.1", 0).running(serve_nothing) as host:
        assert await health_of(host.dialer.channel(host.address))


def test_a_wrong_file_is_named(authority, tls):
    for wrong, message in {
        Tls("absent.crt"): "cannot read the TLS ca absent.crt",
        Tls(tls.key): "holds no certificate",
        Tls(tls.ca, tls.cert): "give both",
        Tls(tls.ca, tls.cert, authority.identity("another").key): "are no pair",
    }.items():
        with pytest.raises(ConfigError, match=message):
            Client("127.0.0.1:1", tls=wrong)


async def test_a_tools_provider_is_called_over_tls_if_it_is_trusted(stepwell, tenant, tls, authority, strangers):
    server = grpc.aio.server()
    provider_pb2_grpc.add_ToolProviderServiceServicer_to_server(Billing(), server)
    trusted, untrusted = (
        f"127.0.0.1:{server.add_secure_port('127.0.0.1:0', server_credentials(one.identity('provider'), mutual=False))}"
        for one in (authority, strangers)
    )
    await server.start()
    try:
        async with AsyncClient(stepwell.address, stepwell.key(tenant=tenant, role="admin"), tls=tls) as admin:
            for name, address in (("good", trusted), ("bad", untrusted)):
                table = {"description": "Bill.", "parameters": {"type": "object"}}
                await admin.register_tool(name, table | {"provider": {"address": address, "tls": True}})

            async def is_answered():
                return (await admin.call_tool("good", user="ann")).text.startswith("good ann ")

            _, bad = await asyncio.gather(eventually(is_answered), admin.call_tool("bad"))
    finally:
        await server.stop(None)

    assert f"cannot reach the provider at {untrusted}" in bad.text
