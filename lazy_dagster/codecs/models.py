"""Pydantic models, with their extras, their private attributes and which fields were set."""

import copy
from functools import cached_property
from typing import Any

from pydantic_core import PydanticUndefined

from lazy_dagster.codecs.base import CodecError
from lazy_dagster.codecs.manifest import Node, Writer
from lazy_dagster.codecs.records import UNDECLARED, Record


class Model(Record):
    """A Pydantic model."""

    undeclared = UNDECLARED

    def is_instance(self, value: Any) -> bool:
        # Box(item=1) and Box[int](item=1) are equal, though their classes differ.
        return type(value) is self.cls or _generic(type(value)) is _generic(self.cls)

    @cached_property
    def _declared(self) -> dict[str, Any]:
        return dict(self.cls.model_fields)

    def state(self, value: Any) -> dict[str, Any]:
        own = value.__dict__
        state = {name: own[name] for name in self._declared if name in own}
        if len(own) > len(state):
            for name in own.keys() - state.keys():
                if not isinstance(getattr(self.cls, name, None), cached_property):
                    raise CodecError("is not a field; declare it, or a PrivateAttr", f".{name}")
        if extra := value.__pydantic_extra__:
            for name in extra.keys() & self.fields().keys():
                raise CodecError("is both a field and an extra; drop the extra", f".{name}")
            state |= extra
        if private := value.__pydantic_private__:
            state |= private
        return state

    def pack(self, value: Any, writer: Writer) -> Node:
        node = super().pack(value, writer)
        given = value.__pydantic_fields_set__
        if unset := [name for name in self._declared if name not in given]:
            node["unset"] = unset
        return node

    def build(self, state: dict[str, Any], node: Node) -> Any:
        private, own = self.cls.__private_attributes__, {}
        given = state.keys() - private.keys() - set(node.get("unset", ()))
        for name, field in self._declared.items():
            if name in state:
                own[name] = state.pop(name)
            else:
                own[name] = field.get_default(call_default_factory=True, validated_data=own)
        value = self.cls.__new__(self.cls)
        hidden = {name: state.pop(name) for name in private if name in state}
        for name in private.keys() - hidden.keys():
            if factory := private[name].default_factory:
                hidden[name] = factory()
            elif private[name].default is not PydanticUndefined:
                hidden[name] = copy.deepcopy(private[name].default)
        extra = state if self.cls.model_config.get("extra") == "allow" else None
        value.__setstate__(
            {
                "__dict__": own,
                "__pydantic_fields_set__": given if extra is not None else given - state.keys(),
                "__pydantic_extra__": extra,
                "__pydantic_private__": hidden if private else None,
            }
        )
        return value


def _generic(cls: type) -> type:
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls
