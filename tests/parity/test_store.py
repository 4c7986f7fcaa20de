"""Semantic search of the store, through the SDK."""

import pytest

ITEMS = {
    "allergy": ({"text": "peanut", "year": 2020}, None),
    "snack": ({"text": "peanut tea tea", "year": 2024}, None),
    "own fields": ({"text": "peanut", "tags": ["cat", "peanut cat"], "year": 2025}, ["tags[*]"]),
    "left out": ({"text": "peanut", "year": 2026}, False),
}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["allergy", "own fields", "snack", "left out"]),
        ({"limit": 2, "offset": 1}, ["own fields", "snack"]),
        ({"filter": {"year": {"$gt": 2020}}, "limit": 2}, ["own fields", "snack"]),
        ({"filter": {"year": 2020}, "refresh_ttl": False}, ["allergy"]),
    ],
    ids=["all", "a page", "an operator", "a value"],
)
def test_a_query_ranks_and_scores_items_alike(same, options, expected):
    def search(server):
        store = server.sdk.store
        for key, (value, index) in ITEMS.items():
            store.put_item(["ranked", "ann"], key, value, index=index)
        found = store.search_items(["ranked"], query="peanut", **options)["items"]
        for key in ITEMS:
            store.delete_item(["ranked", "ann"], key)
        return [one | {"score": one["score"] and round(one["score"], 4)} for one in found]

    assert [one["key"] for one in same(search)] == expected


def test_a_label_with_a_dot_is_refused_alike(same):
    body = {"namespace": ["a.b"], "key": "k", "value": {}}

    assert same(lambda server: server.http.put("/store/items", json=body).status_code) == 422
