"""Objects whose class has behaviour that a plain pickle would set off, or lose.

A pickle fills a container through its own `__setitem__` or `append`, calls `__new__` and an
exception's `__init__` again, and may hash an object before it has its attributes. These are copied
beneath all that, through the built-in class that they derive from.
"""

from __future__ import annotations

import copyreg
import enum
import functools
import sys
import types
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any, Callable

from ..mentions import is_importable, is_users

_SCALARS = (int, float, complex, str, bytes)
_ATOMS = frozenset((*_SCALARS, bool, type(None)))
_MAPPINGS = (dict, OrderedDict, defaultdict)
_SEQUENCES = (list, deque, set, bytearray)
_BASES = frozenset((object, tuple, frozenset, *_SCALARS, *_MAPPINGS, *_SEQUENCES))
_PICKLING = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")
_INTERCEPTING = ("__new__", "__getattr__", "__getattribute__", "__setattr__", "__getnewargs__")
#: References to an object's `__dict__` as `_shares_attributes` counts them, if it is not shared.
_UNSHARED = 2

Reduce = Callable[[Any], Any]


def reducer(kind: type, note_change: Callable[[str], None]) -> Reduce | None:
    """None if a plain pickle does for all objects of the class."""
    mine = [each for each in kind.__mro__ if is_users(each.__module__)]
    if not (mine or issubclass(kind, BaseException)) or kind in copyreg.dispatch_table:
        return None
    base = native_base(kind)
    if issubclass(kind, enum.Enum):
        return functools.partial(_reduce_member, base)
    if pickles_itself(kind):
        drops = _defines(mine, "__getstate__") and not hasattr(kind, "__setstate__")
        return functools.partial(_check_state, note_change) if drops else None
    if base not in _BASES and not issubclass(base, BaseException):
        return None
    # A plain pickle also sets an attribute on the class, which its metaclass would see.
    if base is not object or _defines(mine, *_INTERCEPTING) or is_users(type(kind).__module__):
        return functools.partial(_reduce, base)
    has_hash = type(kind.__hash__) is types.FunctionType
    return (
        functools.partial(_reduce_if_needed, has_hash) if kind.__dictoffset__ or has_hash else None
    )


def beneath(kind: type, doubtful: list[type]) -> Reduce | None:
    """If a plain pickle would call methods that these bases of it may have."""
    base = native_base(kind)
    if base not in _BASES or pickles_itself(kind) or kind in copyreg.dispatch_table:
        return None
    is_needed = base is not object or _defines(doubtful, *_INTERCEPTING)
    return functools.partial(_reduce, base) if is_needed else None


def native_base(kind: type) -> Any:
    if issubclass(kind, BaseException):
        return next(each for each in kind.__mro__ if each.__module__ == "builtins")
    return next(
        each
        for each in kind.__mro__
        if each in _BASES or type(vars(each).get("__new__")) is types.BuiltinFunctionType
    )


def pickles_itself(kind: type) -> bool:
    given = (*native_base(kind).__mro__, Counter)
    own = [each for each in kind.__mro__ if each not in given and each.__module__ != "builtins"]
    return _defines(own, *_PICKLING)


def is_transparent(kind: type) -> bool:
    """`founding` and `contents` give all that its objects hold."""
    return native_base(kind) in _BASES


def is_refillable(kind: type) -> bool:
    """All that its objects hold can be read with `contents`, and replaced with `fill`."""
    base = native_base(kind)
    has_room = base in (*_MAPPINGS, *_SEQUENCES) or (base is object and bool(kind.__dictoffset__))
    return has_room and not pickles_itself(kind) and not issubclass(kind, enum.Enum)


def contents(value: Any) -> tuple[Any, Any, dict[Any, Any]]:
    """Its items, its `__dict__` and its slots."""
    kind: type = type(value)
    base = _base_of(kind)
    items: Any = None
    if base in _MAPPINGS:
        keys = list(base.__iter__(value))
        items = keys, [dict.__getitem__(value, key) for key in keys]
    elif base in _SEQUENCES:
        items = list(base.__iter__(value))
    slots = {}
    for name, slot in _slots(kind).items():
        try:
            slots[name] = slot.__get__(value)
        except AttributeError:
            continue
    return items, attributes(value), slots


def attributes(value: Any) -> Any:
    try:
        return object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else None
    except AttributeError:
        # A native class may have one that it does not show.
        return None


def blank(kind: Any, base: Any, arguments: tuple[Any, ...], early: Any = None) -> Any:
    """Stored. `early` is what its hash may need, should it be hashed before it is filled."""
    value = base.__new__(kind, *arguments)
    if base is deque or issubclass(base, BaseException):
        base.__init__(value, *arguments)
    if early:
        _set(value, *early)
    return value


def fill(value: Any, state: tuple[Any, Any, dict[Any, Any]]) -> None:
    """Stored."""
    items, its_attributes, slots = state
    base = _base_of(type(value))
    _set(value, its_attributes, slots)
    if items is not None:
        base.clear(value)
    if base in _MAPPINGS:
        for key, item in zip(*items):
            base.__setitem__(value, key, item)
    elif base in _SEQUENCES:
        (set.update if base is set else base.extend)(value, items)


def founding(value: Any) -> tuple[Any, ...]:
    """The arguments for `blank`."""
    base = _base_of(type(value))
    if base is tuple or base is frozenset:
        return (tuple(base.__iter__(value)),)
    if base in _SCALARS:
        return tuple(base.__getnewargs__(value))
    if base is deque:
        return (), deque.maxlen.__get__(value)
    return () if base in _BASES else tuple(base.__reduce__(value)[1])


def _reduce(base: type, value: Any) -> Any:
    kind, state = type(value), contents(value)
    arguments: tuple[Any, ...] = (kind, base, founding(value))
    if type(kind.__hash__) is types.FunctionType:
        arguments += ([_early(part) for part in state[1:]],)
    if state[0] is None and state[1] is None and not state[2]:
        return blank, arguments
    return blank, arguments, state, None, None, fill


def _reduce_member(base: type, value: Any) -> Any:
    """An enum that is imported has its members already."""
    return NotImplemented if is_importable(type(value)) else _reduce(base, value)


def _reduce_if_needed(has_hash: bool, value: Any) -> Any:
    if _shares_attributes(value) or (has_hash and not _is_settled(value, depth=1)):
        return _reduce(object, value)
    return NotImplemented


def _check_state(note_change: Callable[[str], None], value: Any) -> Any:
    reduction = value.__reduce_ex__(5)
    state = reduction[2] if type(reduction) is tuple and len(reduction) > 2 else None
    if type(state) is dict:
        own = attributes(value) or {}
        if left := [f"`{n}`" for n in own if own[n] is not None and state.get(n) is None]:
            note_change(f"{type(value).__name__}.__getstate__ leaves out {', '.join(left[:5])}")
    return reduction


def _shares_attributes(value: Any) -> bool:
    return bool(type(value).__dictoffset__) and sys.getrefcount(attributes(value)) > _UNSHARED


def _early(parts: dict[Any, Any] | None) -> dict[Any, Any]:
    return {name: part for name, part in dict.items(parts or {}) if _is_settled(part, depth=3)}


def _is_settled(value: Any, depth: int) -> bool:
    """It leads to no other object that could still be loading."""
    kind = type(value)
    if kind in _ATOMS or kind.__module__ in ("datetime", "decimal", "uuid", "pathlib"):
        return True
    if not depth:
        return False
    if issubclass(kind, enum.Enum):
        return _is_settled(value._value_, depth - 1)
    if issubclass(kind, (tuple, frozenset)):
        parts = founding(value)[0]
    elif type(kind.__hash__) is types.FunctionType and _base_of(kind) is object:
        _, its_attributes, slots = contents(value)
        parts = [*(its_attributes or {}).values(), *slots.values()]
    else:
        return False
    return all(_is_settled(part, depth - 1) for part in parts)


def _set(value: Any, its_attributes: Any, slots: dict[Any, Any]) -> None:
    if its_attributes is not None and type(value).__dictoffset__:
        # The dict itself, since objects may share one, or be their own.
        _base_of(type(value)).__setattr__(value, "__dict__", its_attributes)
    for name, part in slots.items():
        _slots(type(value))[name].__set__(value, part)


_base_of: Callable[[type], Any] = functools.lru_cache(maxsize=256)(native_base)


def _find_slots(kind: type) -> dict[str, Any]:
    slots = {
        name: slot
        for each in reversed(kind.__mro__)
        if "__slots__" in vars(each) or each is defaultdict
        for name, slot in vars(each).items()
        if type(slot) is types.MemberDescriptorType
    }
    if issubclass(kind, BaseException):
        names = ("args", "__cause__", "__context__", "__suppress_context__")
        slots.update((name, vars(BaseException)[name]) for name in names)
    return slots


_slots: Callable[[type], dict[str, Any]] = functools.lru_cache(maxsize=256)(_find_slots)


def _defines(kinds: list[type], *names: str) -> bool:
    return any(name in vars(kind) for kind in kinds for name in names)
