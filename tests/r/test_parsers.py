"""The reader of R cells, the plans that come of it, and the courier's stream. None needs R."""

import contextlib
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_kernel_recovery.agents.r.courier.stream import Command, read_stream
from jupyter_kernel_recovery.core.language import Language, language_of
from jupyter_kernel_recovery.core.plan.account import Account, Run
from jupyter_kernel_recovery.core.plan.make import make_plan
from jupyter_kernel_recovery.core.plan.r.statements import read_r_cell
from jupyter_kernel_recovery.core.plan.selection import surely_bound, worth_running
from jupyter_kernel_recovery.core.plan.steps import Unknown
from jupyter_kernel_recovery.core.plan.trace import Trace

R = Account(language=Language.R)
WORDS = r"""x y.z `a b` "s" 1 <- <<- -> = ( ) { } [ ] , ; function \ if else for in while $ :: |> %<>%
%in% := ~ - ! rm assign local file r"( )" ' # `$` `function` `<-` `if` `for` `[`"""
MARK = bytes(range(16))


def runs(*cells):
    return tuple(Run(f"r{n}", n, f"c{n}", code) for n, code in enumerate(cells, 1))


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("a.b <- 1; 2 -> c; d = e <- 3; `f g` <- 4; 'h' <- 5; assign('i', 6)", "a.b|c|d|e|f g|h|i"),
        ("x<-1", "x"),
        ("x < -1; f(y = 2); z == 3 # w <- 1", ""),
        ('a <- b +\n  c\nd <- r"-(e <- ")")-"', "a|d"),
        ("f <- function(x, y = 1) { z <- x }; local(w <- 1); lapply(v, \\(k) j <- k)", "f"),
        ("names(a)[2] <- 'x'; b$c[[1]]@d <- 2; e %<>% sort()", "a|b|e"),
        ("if (a) b <- 1 else c <- 2\nfor (i in 1:2) d <- i", "d|i"),
    ],
)
def test_names_that_a_cell_binds(code, names):
    assert Unknown not in (type(step) for step in read_r_cell(code) if step != Unknown())
    assert "|".join(sorted(surely_bound(code, R))) == names


def test_cell_that_only_shows_something_is_not_run_again():
    gone = runs("x <- 1", "print(x); summary(x)", "library(a)", "set_up()", "x |> head()")
    kept = worth_running(Account(rolled_back=gone, language=Language.R))
    assert [run.count for run in kept] == [1, 3, 4]


def test_remake_knows_what_a_function_changes_and_where_it_writes():
    cells = runs(
        "dt <- data.table(a = 1); bump <- function() dt[, a := a + 1]",
        "con <- dbConnect(drv); bump(); DBI::dbWriteTable(con, 't', mtcars)",
    )
    account = Account(cells, missing={"con": "r2"}, language=Language.R)
    row = make_plan(account).rows[-1]
    assert row.replay.shield and "dt" in row.replay.copies
    assert any("`dbWriteTable`" in warning.text for warning in row.warnings)


def test_only_r_is_r():
    assert [language_of(n) is Language.R for n in ("R", "r", "ruby", "rust")] == [1, 1, 0, 0]


@settings(max_examples=300)
@given(
    st.text(max_size=30)
    | st.lists(st.sampled_from([*WORDS.split(), "\n"]), max_size=12).map(" ".join),
    st.booleans(),
)
def test_no_text_makes_the_reader_raise(code, failed):
    assert len(Trace([read_r_cell(code, failed=failed)]).effects) == 1


@pytest.mark.parametrize("code", ["(" * 50000, "x" + "+x" * 50000, 'r"(' * 30000, '"\\' * 50000])
def test_hostile_cell_is_unknown(code):
    assert [type(step) for step in read_r_cell(code)] == [Unknown]


@settings(max_examples=100)
@given(
    st.lists(st.tuples(st.text(max_size=5), st.binary(max_size=40)), max_size=4), st.integers(1, 50)
)
def test_stream_is_the_same_however_it_is_cut(parts, block):
    parts = [*((text, data.replace(MARK, b"") + MARK[:7]) for text, data in parts), ("end", b"")]
    wire = b"".join(
        MARK + json.dumps(["say", text]).encode() + b"\n" + data for text, data in parts
    )
    got = []
    for item in read_stream(io.BytesIO(wire), block):
        if isinstance(item, Command):
            got.append((item.fields, b""))
        else:
            got[-1] = (got[-1][0], got[-1][1] + item)
    assert got == parts


@settings(max_examples=100)
@given(st.binary(max_size=40))
def test_damaged_stream_ends_or_raises_value_error(data):
    with contextlib.suppress(ValueError):
        assert all(
            isinstance(i, Command | bytes) for i in read_stream(io.BytesIO(MARK + data + b"\n"))
        )
