from hypothesis import given
from hypothesis import strategies as st

from stepwell._wire import blobs


class Store(dict):
    def put(self, node):
        self[blobs.ref_of(node)] = node
        return blobs.ref_of(node)

    def put_list(self, values):
        return blobs.put_list([self.put(blobs.make_node(b"j%d" % value)) for value in values], self.put)

    def read_list(self, ref):
        return [int(blobs.payload_of(self[item])[1:]) for item in blobs.list_items(self[ref], self)]


# Stretches of distinct items, and of one item repeated, which gives no hash a reason to end a span.
stretches = st.tuples(st.integers(0, 1000), st.integers(0, 300), st.sampled_from([0, 1]))
lists = st.lists(stretches, max_size=6).map(
    lambda parts: [start + stride * step for start, length, stride in parts for step in range(length)]
)


@given(lists)
def test_a_list_reads_back_as_it_was_put(values):
    store = Store()
    root = store.put_list(values)

    assert store.read_list(root) == values
    assert blobs.reachable([root], store) == store.keys()


@given(st.integers(0, 2999), st.sampled_from(["append", "edit", "insert", "cut the front"]))
def test_a_small_change_to_a_long_list_adds_few_bytes(position, change):
    store, values = Store(), list(range(3000))
    store.put_list(values)
    before = set(store)
    changed = {
        "append": [*values[:position], -1],
        "edit": [*values[:position], -1, *values[position + 1 :]],
        "insert": [*values[:position], -1, *values[position:]],
        "cut the front": values[position:],
    }[change]

    assert store.read_list(store.put_list(changed)) == changed
    assert sum(len(store[ref]) for ref in store.keys() - before) < len(values) * blobs.REF_SIZE / 15


def test_an_item_whose_payload_starts_like_a_span_is_an_item():
    store = Store()
    item = store.put(blobs.make_node(blobs.SPAN + b"tring"))

    assert list(blobs.list_items(store[blobs.put_list([item], store.put)], store)) == [item]


async def test_gathering_reads_what_is_stored_and_names_what_is_not():
    store, nodes = Store(), {}
    root = store.put_list(range(200))
    lost = blobs.ref_of(blobs.make_node(b"j7"))
    del store[lost]

    async def read(refs):
        return {ref: store[ref] for ref in refs if ref in store}

    assert await blobs.gather([root], nodes, read) == {lost}
    assert nodes == store
