from tkm.kube import Model, ResourceWithStatus


class ItemSpec(Model):
    image: str
    size: int


class ItemStatus(Model):
    stamp: str
    observed_generation: int


class Item(ResourceWithStatus[ItemStatus], api_version="bench.tkm.io/v1"):
    spec: ItemSpec
