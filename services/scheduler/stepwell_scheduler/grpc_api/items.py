"""The public gRPC service of the long-term store."""

from stepwell_scheduler.app.dependencies import ApiDependencies


class ItemServicer:
    """Serves ItemService, whose requests the app takes as they are."""

    def __init__(self, api: ApiDependencies) -> None:
        self.PutItem = api.items.put
        self.GetItem = api.items.get
        self.DeleteItem = api.items.delete
        self.SearchItems = api.items.search
        self.ListItemNamespaces = api.items.namespaces
        self.IndexItems = api.item_indexer.index
