"""Finds an RPC by its request."""

import functools

from google.protobuf.descriptor import Descriptor, MethodDescriptor


@functools.cache
def method_of(request: Descriptor) -> MethodDescriptor:
    """Return the RPC that takes this request. Each RPC has a request message of its own, in the file of its service."""
    services = request.file.services_by_name.values()
    found: list[MethodDescriptor] = [one for each in services for one in each.methods if one.input_type is request]
    return found[0]


@functools.cache
def path_of(method: MethodDescriptor) -> str:
    return f"/{method.containing_service.full_name}/{method.name}"
