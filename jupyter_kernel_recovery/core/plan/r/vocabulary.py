"""What R's well-known functions do, by their names."""

import re

from ..steps import Act, Doubt, Names
from .syntax import Apply, Literal

#: They may bind any name, or run code that the cell does not show.
BINDS_ANYTHING = re.compile(r"source|sys\.source|load|eval|evalq|list2env|data|assign|rm|remove")
_RUNS_OTHER_CODE = re.compile(r"source|sys\.source|system2?|shell")
_WRITES = re.compile(
    r"write([._A-Z].*)?|fwrite|save(RDS|\.image|Widget|Workbook)?|ggsave|dump|sink|unlink|pdf|png"
    r"|jpeg|svg|file\.(create|remove|rename|copy|append)|dir\.create|download\.file|install\..*"
    r"|db(Execute|WriteTable|AppendTable|CreateTable|RemoveTable|SendStatement|Commit)"
    r"|POST|PUT|PATCH|DELETE"
)
_WRITES_TO_A_FILE = re.compile(r"cat|dput|capture\.output")
_OPENS = re.compile(r"file|gzfile|bzfile|xzfile|open")
_SETS = re.compile(
    r"library|require|attach|detach|options|setwd|Sys\.(un)?set.*|set\.seed|RNGkind|\.libPaths"
    r"|theme_(set|update)|set(Ref)?Class|setGeneric|setMethod|setValidity|registerS3method|palette"
)
_DRAWS = re.compile(
    r"sample(\.int|_n|_frac)?|slice_sample|jitter|simulate|kmeans"
    r"|r(norm|unif|binom|pois|exp|gamma|beta|t|chisq|lnorm|weibull|multinom|geom|logis|cauchy)"
)
#: They change their first argument by reference, or move on in a connection.
_CHANGES = re.compile(
    r"set(DT|DF|attr|names|key|keyv|order|orderv|colorder|index|indexv|nafill)?|seek|close|open"
)
_READS_ON = re.compile(r"readLines|readBin|readChar|scan|dbFetch")
_HARMLESS = re.compile(
    r"print|cat|message|warning|stop|stopifnot|summary|head|tail|str|glimpse|View|plot|hist|lines"
    r"|points|barplot|boxplot|ggplot|aes|geom_.*|length|names|dim|nrow|ncol|class|table|mean|sum"
    r"|min|max|paste0?|sprintf|format|c|list|identical|is\..*|as\..*|ls|exists|isOpen|Sys\.sleep"
    r"|invisible|return|flush|display.*"
)


def act_of(name: str, call: Apply, given: Names, *, is_bare: bool) -> Act:
    """`is_bare` says that its result is thrown away."""
    keys = [key for key, _ in call.arguments]
    modes = [value.text or "" for value in call.values[1:] if isinstance(value, Literal)]
    empties = bool(_OPENS.fullmatch(name)) and any(re.fullmatch(r"w\+?[tb]?", m) for m in modes)
    to_console = name == "writeLines" and len(keys) == 1
    writes = empties or bool(
        (_WRITES.fullmatch(name) and not to_console)
        or (_WRITES_TO_A_FILE.fullmatch(name) and "file" in keys)
    )
    sets, draws = bool(_SETS.fullmatch(name)), bool(_DRAWS.fullmatch(name))
    doubt: Doubt | None = Doubt.HANDED if is_bare else Doubt.USED
    if _CHANGES.fullmatch(name):
        doubt = Doubt.NONE
    elif _READS_ON.fullmatch(name):
        doubt = Doubt.IF_ITERATOR
    elif writes or sets or draws or _HARMLESS.fullmatch(name):
        doubt = None
    return Act(
        name, given, doubt, writes, empties, sets, draws, bool(_RUNS_OTHER_CODE.fullmatch(name))
    )
