import pytest

from stepwell.errors import InputTooLarge, InvalidArgument
from stepwell.v1 import store_pb2 as pb
from tests.support.leftovers import rows_left


async def write(state, *writes, tenant="acme"):
    writes = [pb.ItemWrite(namespace=namespace, key=key, value_json=value) for namespace, key, value in writes]
    await state.store.WriteItems(pb.WriteItemsRequest(tenant=tenant, writes=writes))


async def read(state, namespace, key, tenant="acme"):
    return (await state.store.ReadItem(pb.ReadItemRequest(tenant=tenant, namespace=namespace, key=key))).item


async def keys(state, **fields):
    response = await state.store.ListItems(pb.ListItemsRequest(tenant="acme", **fields))
    return [item.key for item in response.items], response.next_page_token


async def namespaces(state, **fields):
    response = await state.store.ListNamespaces(pb.ListNamespacesRequest(tenant="acme", **fields))
    return ["/".join(namespace.labels) for namespace in response.namespaces]


async def test_an_item_keeps_its_creation_time_and_belongs_to_its_tenant(state):
    await write(state, (["{u}:🙂"], "k\0", "1"))
    first = await read(state, ["{u}:🙂"], "k\0")
    await write(state, (["{u}:🙂"], "k\0", '{"a": 2}'))

    second = await read(state, ["{u}:🙂"], "k\0")

    assert (second.namespace, second.key, second.value_json) == (["{u}:🙂"], "k\0", '{"a": 2}')
    assert second.created_us == first.created_us < second.updated_us
    assert await read(state, ["{u}:🙂"], "k\0", tenant="other") == pb.StoredItem()


async def test_items_and_namespaces_are_listed_label_by_label(state):
    await write(state, (["ab"], "4", "0"), (["a", "b"], "3", "0"), (["a"], "2", "0"), (["a"], "1", "0"))

    page, token = await keys(state, prefix=["a"], page_size=2)
    assert page == ["1", "2"]
    assert await keys(state, prefix=["a"], page_token=token) == (["3"], b"")
    assert await keys(state, skip=2) == (["3", "4"], b"")
    assert await namespaces(state) == ["a", "a/b", "ab"]
    assert await namespaces(state, after=pb.StoreNamespace(labels=["a"]), skip_children=True) == ["ab"]


async def test_a_namespace_goes_with_its_last_item_and_an_empty_store_leaves_no_row(state, database_url):
    await write(state, (["a"], "1", "0"), (["a"], "2", "0"), (["a", "b"], "3", "0"), (["a"], "1", None))
    assert await namespaces(state) == ["a", "a/b"]
    await write(state, (["a"], "2", None))
    assert await namespaces(state) == ["a/b"]
    assert rows_left(database_url) == {"stepwell_state_store_items": 1}
    await write(state, (["a", "b"], "3", None))
    assert rows_left(database_url) == {}


async def test_one_bad_write_refuses_them_all(state):
    with pytest.raises(InvalidArgument, match="empty"):
        await write(state, (["a"], "k", "0"), (["a", ""], "k", "0"))
    with pytest.raises(InputTooLarge):
        await write(state, (["a"], "k", "0"), (["a"], "k" * 5000, "0"))
    assert await keys(state) == ([], b"")


async def test_paths_too_long_for_an_index_keep_their_order(state):
    long = "🙂" * 900
    await write(state, *(([long, label], key, "0") for label in "ba" for key in "21"), ([long + "x"], "3", "0"))

    page, token = await keys(state, prefix=[long], page_size=3)

    assert (page, await keys(state, prefix=[long], page_token=token)) == (["1", "2", "1"], (["2"], b""))
    assert await keys(state, prefix=[long, "b"]) == (["1", "2"], b"")
    assert await namespaces(state) == [f"{long}/a", f"{long}/b", f"{long}x"]


async def test_a_namespace_with_many_items_is_listed_once(state):
    await write(state, *((["a"], str(key), "0") for key in range(1200)), (["a", "b"], "", "0"), (["c"], "", "0"))

    assert await namespaces(state) == ["a", "a/b", "c"]
    assert await namespaces(state, after=pb.StoreNamespace(labels=["a"])) == ["a/b", "c"]
