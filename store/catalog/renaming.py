"""A renaming gives records new names for their models and families, and new ids for their captures."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from attnlake.store.definitions.records import (
    Capture,
    Command,
    Entry,
    Family,
    Model,
    Part,
    Record,
    Slot,
    Source,
    Tag,
)
from attnlake.store.keys import Key


@dataclass(frozen=True)
class Renaming:
    """The new names under the old ones. A name that is not listed stays."""

    models: Mapping[str, str] = field(default_factory=dict)
    families: Mapping[str, str] = field(default_factory=dict)
    captures: Mapping[str, str] = field(default_factory=dict)

    def record(self, record: Record) -> Record:
        change: dict[str, object]
        match record:
            case Model():
                change = {"name": self._model(record.name)}
            case Family():
                change = {"name": self._family(record.name)}
            case Source():
                change = {"family": self._family(record.family)}
            case Capture():
                change = {"id": self._capture(record.id), "first_key": self._key(record.first_key)}
            case Entry():
                change = {"capture": self._capture(record.capture), "key": self._key(record.key)}
            case Tag():
                change = {"model": self._model(record.model), "family": self._family(record.family)}
            case Part():
                change = {"slot": self.slot(record.slot)}
            case Command():
                change = {"own_families": tuple(map(self._family, record.own_families))}
        return record.model_copy(update=change)

    def slot(self, slot: Slot) -> Slot:
        names = {
            "model": slot.model and self._model(slot.model),
            "family": slot.family and self._family(slot.family),
            "capture": slot.capture and self._capture(slot.capture),
        }
        return slot.model_copy(update=names)

    def _key(self, key: Key) -> Key:
        return key._replace(model=self._model(key.model), family=self._family(key.family))

    def _model(self, name: str) -> str:
        return self.models.get(name, name)

    def _family(self, name: str) -> str:
        return self.families.get(name, name)

    def _capture(self, id_: str) -> str:
        return self.captures.get(id_, id_)
