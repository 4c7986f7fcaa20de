import grpc
import pytest

from stepwell import errors
from stepwell._wire.channels import channel_options
from stepwell._wire.status import from_reason, from_rpc_error, to_status
from tests.support.checks import nonempty


@pytest.fixture
async def through_grpc():
    raised = []

    async def fail(request, context):
        status = to_status(raised.pop())
        await context.abort(status.code, status.details, status.trailing_metadata)

    handler = grpc.method_handlers_generic_handler("Test", {"Fail": grpc.unary_unary_rpc_method_handler(fail)})
    server = grpc.aio.server(handlers=[handler])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()

    async def send(error):
        raised.append(error)
        with pytest.raises(grpc.RpcError) as failure:
            await channel.unary_unary("/Test/Fail")(b"")
        assert failure.value.code() is error.code
        return from_rpc_error(failure.value, "the test")

    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}", channel_options()) as channel:
        yield send
    await server.stop(None)


async def test_every_error_arrives_as_itself(through_grpc):
    for name in nonempty(errors.__all__):
        arrived = await through_grpc(getattr(errors, name)("100% 雪\n"))
        assert (type(arrived).__name__, str(arrived)) == (name, "100% 雪\n")


async def test_a_long_message_is_cut_and_keeps_its_reason(through_grpc):
    arrived = await through_grpc(errors.UnknownAgent("🙂" * 50_000))

    assert isinstance(arrived, errors.UnknownAgent)
    assert set(str(arrived)) == {"🙂"}


def test_a_reason_from_a_newer_server_is_a_plain_error():
    assert type(from_reason("NOT_INVENTED_YET", "message")) is errors.StepwellError
