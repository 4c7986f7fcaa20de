"""A tenant's admin registers tools in a gateway that all tenants share."""

import grpc
import pytest

from stepwell._config.hosted import ProviderEndpoint
from stepwell.errors import InvalidArgument
from stepwell_toolgateway.hosted.providers import ProviderChannels
from tests.hosted.provider import providing
from tests.support.redis import free_port

ABSENT = f"127.0.0.1:{free_port()}"
HTTP = {"description": "An API.", "http": {"url": f"http://{ABSENT}"}}
ITEM = {"$ref": "#/$defs/an~1item"}
DOUBLING = {str(level): {"anyOf": [{"$ref": f"#/$defs/{level + 1}"}] * 2} for level in range(40)} | {"40": False}


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({"parameters": {"$ref": "#/$defs/0", "$defs": DOUBLING}}, "too large once each"),
        ({"parameters": {"properties": {"next": {"$ref": "#"}}}}, "refers to itself"),
        ({"parameters": {"$ref": "#a", "$defs": {"a": {"$anchor": "a"}}}}, "not a path in the schema"),
        ({"parameters": {"$defs": {"a": {"$id": "urn:a"}}}}, "cannot have .id"),
        ({"template": "$result ${result} $result"}, "has .result 3 times"),
    ],
)
def test_a_definition_that_multiplies_the_gateways_work_is_refused(client_for, definition, message):
    with pytest.raises(InvalidArgument, match=message):
        client_for(role="admin").register_tool("api", HTTP | definition)


def test_a_tool_can_name_only_the_listed_hosts(client_for):
    admin, port = client_for(role="admin"), ABSENT.partition(":")[2]

    # Registering an HTTP tool calls nothing.
    admin.register_tool("api", HTTP | {"http": {"url": "https://Shop.tools.test/{id}"}})
    for source in (
        {"http": {"url": "https://tools.test"}},
        {"http": {"url": "https://shop.tools.test.other.test/shop.tools.test"}},
        {"provider": {"address": f"localhost:{port}"}},
    ):
        with pytest.raises(InvalidArgument, match=r"add it to auth\.tool_hosts"):
            admin.register_tool("api", {"description": "An API."} | source)


def test_a_schema_can_use_a_definition_twice(client_for):
    admin = client_for(role="admin")
    parameters = {"properties": {"$id": ITEM, "b": ITEM}, "$defs": {"an/item": {"type": "integer"}}}

    admin.register_tool("api", HTTP | {"parameters": parameters, "template": "$$1 $$2 $$3 $result"})

    assert 'b: "x" is not of type "integer"' in admin.call_tool("api", {"b": "x"}).text


def test_a_graph_is_offered_no_other_tenants_tools(stepwell, client_for):
    admin, registered = client_for(role="admin"), {"own", "defaults"}
    admin.register_tool("own", HTTP)
    stepwell.client.register_tool("defaults", HTTP)

    in_factory, at_load = admin.submit("inventory", {}).wait(60).output["seen"]
    stepwell.client.unregister_tool("defaults")

    assert (registered & {*in_factory}, registered & {*at_load}) == ({"own"}, set())
    assert "whoami" in in_factory and "whoami" in at_load


async def test_a_channel_is_kept_only_while_it_is_connected_or_in_use():
    channels, absent = ProviderChannels(), ProviderEndpoint(address=ABSENT)
    async with providing() as address:
        async with channels.to(ProviderEndpoint(address=address)) as connected:
            await connected.channel_ready()
        async with channels.to(absent) as waiting:
            async with channels.to(absent):
                pass
            assert waiting.get_state() is grpc.ChannelConnectivity.IDLE

        assert waiting.get_state() is grpc.ChannelConnectivity.SHUTDOWN
        async with channels.to(ProviderEndpoint(address=address)) as again:
            assert again is connected
        await channels.close()
