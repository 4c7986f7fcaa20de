"""An agent's card."""

from urllib.parse import quote

from a2a.types import a2a_pb2 as a2a
from a2a.utils.constants import PROTOCOL_VERSION_1_0, TransportProtocol

from stepwell_scheduler.a2a_api.call import A2aCall
from stepwell_scheduler.a2a_api.parts import FILE_TYPES, JSON, TEXT, to_json
from stepwell_scheduler.app.conversation.profiles import read_profile
from stepwell_scheduler.app.push_configs import may_push


async def make_card(call: A2aCall, url: str, hostname: str) -> a2a.AgentCard:
    """`url` and `hostname` are where the request found this scheduler, which `[a2a]` overrides."""
    client, target = call.client, call.target
    profile, settings = await read_profile(client, target), client.settings.a2a
    description = profile.description or f"The agent {profile.name}."
    takes = f" It takes data with this JSON Schema: {to_json(profile.input_schema)}" * (not profile.is_chat)
    card = a2a.AgentCard(
        name=profile.name,
        description=description,
        version=profile.version,
        capabilities=a2a.AgentCapabilities(streaming=True, push_notifications=may_push(client)),
        default_input_modes=[TEXT, JSON, *(FILE_TYPES if profile.is_chat else ())],
        default_output_modes=[TEXT, JSON],
        skills=[a2a.AgentSkill(id=target, name=profile.name, description=description + takes, tags=["agent"])],
    )
    card.supported_interfaces.add(
        url=f"{(settings.url or url).rstrip('/')}/a2a/{quote(target, safe='')}",
        protocol_binding=TransportProtocol.JSONRPC.value,
        protocol_version=PROTOCOL_VERSION_1_0,
    )
    # One port serves every agent, and A2A's `tenant` is what tells them apart. It is no tenant of Stepwell's.
    card.supported_interfaces.add(
        url=settings.grpc_address or f"{hostname}:{client.api.host.address.rpartition(':')[2]}",
        protocol_binding=TransportProtocol.GRPC.value,
        protocol_version=PROTOCOL_VERSION_1_0,
        tenant=target,
    )
    if client.api.host.access.required:
        card.security_schemes["bearer"].http_auth_security_scheme.scheme = "Bearer"
        card.security_requirements.add().schemes["bearer"].SetInParent()
    return card
