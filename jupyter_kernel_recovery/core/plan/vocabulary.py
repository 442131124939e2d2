"""What calls do, judged by their names. A name that is in no list is unknown code."""

import re

from .magics import MAGIC, SHELL
from .steps import Call, Nature


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: Their result cannot be changed, and refers to nothing.
GIVES_FIXED = _words(
    "len int float str bool bytes repr abs round hash id isinstance ord chr format range any all "
    "join strip lower upper startswith endswith count index item"
)
#: Their result shares nothing with what they are given.
GIVES_A_COPY = _words("deepcopy tolist to_list astype zeros_like ones_like clone loads dumps")
#: Their result is, holds or is a part of what they are given.
GIVES_A_PART = _words(
    "list tuple dict sorted min max next anext getattr vars get setdefault items values asarray "
    "reshape ravel view squeeze transpose from_numpy numpy detach parameters partial"
)
GIVES_AN_ITERATOR = _words(
    "iter map filter zip enumerate reversed open reader DictReader finditer cycle chain islice "
    "default_rng RandomState Random StringIO BytesIO iterrows itertuples"
)
#: They run through what they are given.
CONSUMES = _words(
    "next anext list tuple set dict sorted sum min max any all join extend array islice"
)
_NEVER_ITERATES = _words("print display type isinstance id repr str len dir help hasattr bool")
#: What is given under these names is changed.
CHANGED_KEYWORDS = ("out", "ax")
OPENS = _words("open File ZipFile memmap open_memmap FileHandler HDFStore Dataset")
_GIVES_A_FIGURE = _words("subplots subplot figure Figure gca gcf add_subplot add_axes twinx twiny")
_STARTS_A_THREAD = _words("Thread Timer submit create_task ensure_future")
_SHUFFLES = _words("sample shuffle train_test_split random_split")

TRAINS = _words("fit partial_fit fit_transform fit_predict backward train_on_batch")
_CHANGES_ITS_OBJECT = TRAINS | _words(
    "append appendleft extend insert remove pop popleft popitem clear sort reverse update add "
    "discard setdefault put put_nowait get_nowait fill resize rotate step zero_grad train eval "
    "load_state_dict compile seed seek read readline readlines send throw close acquire release "
    "set start __next__"
)
_CHANGES_ITS_ARGUMENT = _words(
    "shuffle heappush heappop heapify heapreplace insort setattr delattr copyto fill_diagonal "
    "putmask place put_along_axis"
)
_CHANGES_NOTHING = (
    GIVES_FIXED
    | GIVES_A_COPY
    | GIVES_A_PART
    | GIVES_AN_ITERATOR
    | _words(
        "print display type dir help sum frozenset pprint copy head tail info describe sample "
        "keys mean median std var unique nunique value_counts isna isnull notna groupby agg merge "
        "corr plot hist scatter show summary predict predict_proba score transform sort_values "
        "dropna drop fillna rename assign query reset_index cursor locked is_alive done result"
    )
)
#: They act on what a handle leads to. To call them again would not mend the handle.
_ACTS_OUTSIDE = _words(
    "execute executemany executescript commit rollback fetchone fetchmany fetchall sql write "
    "writelines writerow writerows flush sendall recv post request submit starmap imap apply_async"
)
_HARMLESS_LIBRARIES = _words(
    "numpy pandas polars scipy math statistics itertools functools operator re json time datetime "
    "pathlib os.path collections copy pprint matplotlib seaborn plotly sklearn.metrics tqdm "
    "IPython ipywidgets threading socket sqlite3"
)
_SETS_SOMETHING = re.compile(
    r"(manual_)?seed\w*|set(_\w+|err|default\w+|recursionlimit|locale)?|use|rc|register\w*|"
    r"basicConfig|(simple)?filter(warnings)?|chdir|putenv|reload|load_dotenv|enable\w*|disable\w*"
)
_WRITES = re.compile(
    r"to_(csv|parquet|sql|excel|pickle|hdf|feather|netcdf|zarr|gbq|file)|(sink|write|upload)\w*|"
    r"save\w*|dump|imwrite|commit|executemany|(insert|delete|update|replace)_(one|many)|"
    r"put_object|post|send(all|mail|_message)|publish|push_to_hub|mkdir|makedirs|rmdir|rmtree|"
    r"unlink|touch|copy(file|tree|2)|urlretrieve|system|Popen|check_(call|output)|extractall"
)
_WRITES_IN = {
    "os": _words("remove rename replace kill"),
    "shutil": _words("copy move"),
    "subprocess": _words("run call"),
    "requests": _words("put patch delete"),
    "httpx": _words("put patch delete"),
}
_SQL = re.compile(
    r"\s*(insert\s+(or\s+\w+\s+)?into|update\s+\S+\s+set|delete\s+from|replace\s+into|merge\s+into|"
    r"(create|drop|alter|truncate)\s+(or\s+replace\s+)?(table|view|index))\b",
    re.IGNORECASE,
)
_WRITING_MODE = re.compile(r"[bt]?([wax][bt]?\+?|r[bt]?\+)[bt]?")
_ONLY_LOOKS = re.compile(
    r"!\s*(ls|pwd|cat|head|tail|echo|wc|du|df|free|which|nvidia-smi)\b[^>;&|]*"
)
_MAGICS_THAT_WRITE = _words("pip conda mamba uv mkdir rm cp mv store save sql %sql")
_MAGICS_THAT_LOOK = _words(
    "who whos ls pwd cat history timeit pinfo lsmagic %html %markdown %latex %javascript %svg"
)
_MAGICS_THAT_SET = _words("matplotlib config load_ext reload_ext autoreload env cd precision xmode")
_SEEDS = _words("random_state seed generator")
_DRAWS = re.compile(r"(numpy\.)?random\.(?!seed|Random|default_rng)\w+|torch\.(rand\w*|normal)")


def nature_of(call: Call) -> Nature | None:
    name, keys = call.path[-1], {key for key, _ in call.keywords}
    is_duckdb = call.path == ("duckdb", "connect") and not (call.arguments or keys)
    if name in ("StringIO", "BytesIO") or ":memory:" in call.texts or is_duckdb:
        return Nature.BUFFER
    if name in _GIVES_A_FIGURE:
        return Nature.FIGURE
    return Nature.SHUFFLER if "shuffle" in keys and keys.isdisjoint(_SEEDS) else None


def may_iterate(name: str) -> bool:
    is_lazy = name in GIVES_AN_ITERATOR or name in (MAGIC, SHELL)
    is_writing = name in _ACTS_OUTSIDE or _WRITES.fullmatch(name)
    return not (is_lazy or is_writing or name in _NEVER_ITERATES or name in CONSUMES)


def draws_on_its_figure(call: Call) -> bool:
    return not call.path[-1].startswith(("get_", "savefig", "show"))


def starts_a_thread(call: Call) -> bool:
    return call.path[-1] in _STARTS_A_THREAD


def empties_a_file(call: Call) -> bool:
    return call.mode is not None and call.mode.lstrip("bt").startswith(("w", "?"))


def changes_its_object(call: Call) -> bool:
    name = call.path[-1]
    is_torch_in_place = name.endswith("_") and not name.startswith("_")
    return call.in_place or name in _CHANGES_ITS_OBJECT or is_torch_in_place


def changes_its_argument(call: Call) -> bool:
    return call.path[-1] in _CHANGES_ITS_ARGUMENT


def may_change_an_array(call: Call, dotted: str | None) -> bool:
    """Such as `np.add.at`. Its result is thrown away, so it is called for its effect."""
    is_numpy = (dotted or "").startswith("numpy.")
    return is_numpy and call.is_bare and call.path[-1] not in _CHANGES_NOTHING


def acts_outside(call: Call) -> bool:
    return call.path[-1] in _ACTS_OUTSIDE


def is_harmless(call: Call, dotted: str | None) -> bool:
    """To what it is given. `dotted` is its full name, if it is a library's."""
    name = call.path[-1]
    if name in _CHANGES_NOTHING or name in _ACTS_OUTSIDE or _WRITES.fullmatch(name):
        return True
    parts = (dotted or "").split(".")
    return name in (MAGIC, SHELL) or not _HARMLESS_LIBRARIES.isdisjoint(
        (parts[0], ".".join(parts[:2]))
    )


def sets_something(call: Call, dotted: str | None) -> bool:
    """In the kernel, outside its variables."""
    if call.path == (MAGIC,):
        return not _is_magic(call, _MAGICS_THAT_LOOK | _MAGICS_THAT_WRITE)
    if dotted is None:
        return False
    is_named_so = bool(_SETS_SOMETHING.fullmatch(call.path[-1])) or changes_its_object(call)
    is_unknown = not (is_harmless(call, dotted) or writes_outside(call, dotted))
    return call.is_bare and (is_named_so or is_unknown)


def binds_anything(call: Call) -> bool:
    if call.path == (MAGIC,):
        return not _is_magic(call, _MAGICS_THAT_LOOK | _MAGICS_THAT_WRITE | _MAGICS_THAT_SET)
    return call.path[0] in ("exec", "globals", "get_ipython")


def runs_other_code(call: Call) -> bool:
    return call.path == ("exec",) or (call.path == (MAGIC,) and call.texts[:1] == ("run",))


def draws(call: Call, dotted: str | None) -> bool:
    shuffles = call.path[-1] in _SHUFFLES and _SEEDS.isdisjoint(key for key, _ in call.keywords)
    return shuffles or bool(dotted and _DRAWS.fullmatch(dotted))


def writes_outside(call: Call, dotted: str | None) -> str | None:
    """The words that give it away."""
    name = call.path[-1]
    if name == SHELL:
        return None if _ONLY_LOOKS.fullmatch(first := "".join(call.texts[:1])) else first
    if name == MAGIC:
        return f"%{call.texts[0]}" if _is_magic(call, _MAGICS_THAT_WRITE) else None
    if statement := next(filter(None, map(_SQL.match, call.texts)), None):
        return statement[1]
    if call.mode == "?" or _WRITING_MODE.fullmatch(call.mode or ""):
        return f"{name}(…)" if call.mode == "?" else f'{name}(…, "{call.mode}")'
    library = (dotted or "").partition(".")[0]
    if name in _WRITES_IN.get(library, ()) or _WRITES.fullmatch(name):
        return None if "stdout" in call.path or "stderr" in call.path else ".".join(call.path)
    return None


def _is_magic(call: Call, names: frozenset[str]) -> bool:
    return not names.isdisjoint(call.texts[:1])
