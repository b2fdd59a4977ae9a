"""Objects in memory, by key, by namespace and by any index."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, cast

from tkm.kube import Key, Logger, Resource
from tkm.kube.internal import R

_log = Logger("tkm.informers")


@dataclass(frozen=True, eq=False)
class Index(Generic[R]):
    """An index of the cached objects of `kind`. `values(obj)` returns the values under which to index an object.

    A string or a `Key` counts as one value.
    """

    kind: type[R]
    values: Callable[[R], Iterable[Hashable]]


_BY_CONTROLLER = Index(Resource, lambda obj: [owner.uid for owner in obj.metadata.owner_references if owner.controller])


class _Buckets(Generic[R]):
    def __init__(self, index: Index[R]) -> None:
        self._index = index
        self.keys: dict[tuple[Hashable, str | None], dict[Key, None]] = {}  # The inner dicts are ordered sets.
        self._values_by_key: dict[Key, tuple[Hashable, ...]] = {}

    def update(self, key: Key, obj: R | None) -> None:
        for value in self._values_by_key.pop(key, ()):
            for bucket in {(value, None), (value, key.namespace)}:
                del self.keys[bucket][key]
                if not self.keys[bucket]:
                    del self.keys[bucket]
        if obj is None:
            return
        try:
            found = self._index.values(obj)
            values = (found,) if isinstance(found, str | bytes | Key) else tuple(set(found))
        except Exception:
            _log.exception("an index function failed; the object is left out of that index", object=key)
            return
        if values:
            self._values_by_key[key] = values
        for value in values:
            for bucket in {(value, None), (value, key.namespace)}:
                self.keys.setdefault(bucket, {})[key] = None


class Store(Generic[R]):
    """An informer's objects, in memory. Only the informer changes them."""

    def __init__(self) -> None:
        self._objects: dict[Key, R] = {}
        self._namespaces: dict[str | None, dict[Key, R]] = {}
        self._indexes: dict[Index[R], _Buckets[R]] = {}

    def __len__(self) -> int:
        return len(self._objects)

    def __contains__(self, key: Key) -> bool:
        return key in self._objects

    def get(self, key: Key) -> R | None:
        """Returns the object with this key, or None if there is none."""
        return self._objects.get(key)

    def list(self, namespace: str | None = None) -> list[R]:
        """Returns the stored objects, from all namespaces unless `namespace` is set."""
        return list((self._namespaces.get(namespace, {}) if namespace else self._objects).values())

    def add_index(self, index: Index[R]) -> None:
        """Adds an index over the current objects and all later ones."""
        if index not in self._indexes:
            buckets = self._indexes[index] = _Buckets(index)
            for key, obj in self._objects.items():
                buckets.update(key, obj)

    def lookup(self, index: Index[R], value: Hashable, namespace: str | None = None) -> "Objects[R]":
        """Returns the objects that `index` maps to `value`. Raises LookupError if the index was not added."""
        if index not in self._indexes:
            raise LookupError(f"this index of {index.kind.__name__} was not declared: pass it to indexes()")
        return [self._objects[key] for key in self._indexes[index].keys.get((value, namespace or None), ())]

    def controlled_by(self, uid: str) -> "Objects[R]":
        """Returns the objects whose controlling owner has this UID."""
        self.add_index(index := cast("Index[R]", _BY_CONTROLLER))
        return self.lookup(index, uid)


class WritableStore(Store[R]):
    def put(self, key: Key, obj: R) -> None:
        self._objects[key] = obj
        self._namespaces.setdefault(key.namespace, {})[key] = obj
        for buckets in self._indexes.values():
            buckets.update(key, obj)

    def remove(self, key: Key) -> None:
        del self._objects[key]
        in_namespace = self._namespaces[key.namespace]
        del in_namespace[key]
        if not in_namespace:
            del self._namespaces[key.namespace]
        for buckets in self._indexes.values():
            buckets.update(key, None)


Objects = list[R]  # Inside Store and Cache, the name `list` refers to the method.
