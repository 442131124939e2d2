"""What a cell's statements do to names, as far as its text shows."""

from dataclasses import dataclass
from enum import Enum, auto

Names = frozenset[str]


class Doubt(Enum):
    """How far a step is known to change a value in place."""

    NONE = auto()
    #: It changes what it was made from too, as an optimizer does.
    THROUGH = auto()
    #: It is iterated over, which changes an iterator and nothing else.
    IF_ITERATOR = auto()
    #: It is given to `next`.
    IS_ITERATOR = auto()
    #: It is given to a call that may run through it, if it is an iterator.
    MAY_BE_ITERATED = auto()
    #: It is given to unknown code that is called for its effect.
    HANDED = auto()
    #: It is given to unknown code that is called for its result.
    USED = auto()


class Nature(Enum):
    """What a value's maker tells of the calls that are made on it."""

    #: What is written to it stays in the kernel.
    BUFFER = auto()
    #: Each call draws on it.
    FIGURE = auto()
    #: To use it draws random numbers.
    SHUFFLER = auto()


@dataclass(frozen=True)
class Value:
    """What an expression's value is made of."""

    #: It is that variable's very value.
    name: str | None = None
    #: It contains these variables' values, or is a part of them.
    holds: Names = frozenset()
    may_hold: Names = frozenset()
    is_fixed: bool = False
    is_iterator: bool = False
    #: The name whose call gave it.
    made_by: str | None = None
    #: Its dotted name, if it is imported.
    imported: str | None = None
    function: "Function | None" = None
    #: None unless it is a class.
    methods: "tuple[tuple[str, Function], ...] | None" = None
    #: As by `+=`: a new value if the old one cannot be changed.
    is_augmented: bool = False
    nature: Nature | None = None
    #: Code that runs as it is iterated over.
    lazy: "tuple[Function, ...]" = ()

    @property
    def names(self) -> Names:
        return self.holds | self.may_hold


@dataclass(frozen=True, eq=False)
class Function:
    parameters: tuple[str, ...]
    local: Names
    steps: "tuple[Step, ...]"
    is_generator: bool
    #: The names whose values it may return.
    returns: Names


@dataclass(frozen=True)
class Read:
    """Of a name that the cell is not sure to have bound itself."""

    name: str


@dataclass(frozen=True)
class Bind:
    name: str
    #: None for `del`.
    value: Value | None
    is_sure: bool = True


@dataclass(frozen=True)
class Change:
    names: Names
    doubt: Doubt = Doubt.NONE
    #: What is put into them.
    gains: Names = frozenset()


@dataclass(frozen=True)
class Call:
    #: As written, with calls and subscripts left out: `db.cursor().execute` has three parts.
    path: tuple[str, ...]
    #: What a method is called on.
    receiver: Value | None
    arguments: tuple[Value, ...]
    keywords: tuple[tuple[str, Value], ...]
    #: Its result is thrown away.
    is_bare: bool
    #: The strings that are written among its arguments.
    texts: tuple[str, ...] = ()
    in_place: bool = False
    #: What it gives as a file's mode: None for nothing, and "?" for what is not spelt out.
    mode: str | None = None


@dataclass(frozen=True)
class Act:
    """A call, in a language whose reader knows for itself what calls do."""

    #: As written. If it names one of the notebook's own functions, that is followed instead.
    name: str
    #: The names among its arguments. The notebook's functions among them may be called.
    given: Names = frozenset()
    #: How far it changes them.
    doubt: Doubt | None = None
    #: It writes outside the kernel; and first empties a file.
    writes: bool = False
    empties: bool = False
    #: It changes the session outside its variables.
    sets: bool = False
    draws: bool = False
    runs_other_code: bool = False


@dataclass(frozen=True)
class Unknown:
    """Code that cannot be read. It may bind any name."""

    mentions: Names = frozenset()


@dataclass(frozen=True)
class Lacks:
    """It comes first. A cell that `failed` got no further than its first use of one of these."""

    names: frozenset[str]
    failed: bool


Step = Lacks | Read | Bind | Change | Call | Act | Unknown
