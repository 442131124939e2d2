"""An R session after a death, beside one that had none."""

import pytest
from scenes import kill_and_recover

from tests.r.sessions import holds, need_r, reasons, run, start_r

pytestmark = pytest.mark.usefixtures("linux")

CELLS = (
    "suppressMessages({library(data.table); library(dplyr); library(ggplot2)}); library(tools, pos = 4)",
    """dir.create("sub", showWarnings = FALSE); setwd("sub")
options(digits = 4, mine = list(f = function() 1), warn = 1); options(OutDec = ",")
Sys.setenv(STAGE = "a=b\\nc"); Sys.unsetenv("R_PAPERSIZE"); theme_set(theme_minimal())
attach(list(beside = 7), name = "extras", pos = 3)
setHook("mine", function() 1); .S3method("format", "coin", function(x, ...) "a coin")
RNGkind("L'Ecuyer-CMRG"); set.seed(1)""",
    """df <- data.frame(g = factor(sample(c("é", "b", NA), 50, TRUE)), x = rnorm(50), day = as.Date("2020-01-01") + 1:50)
df$y <- 2 * df$x + rnorm(50); fit <- lm(y ~ x + g, df); grouped <- group_by(df, g)
plot <- ggplot(df, aes(x, y)) + geom_point() + facet_wrap(~g)
.hidden <- 1:1e9; `a name; "odd"` <- NULL; big <- runif(3e5); twin <- big
dt <- data.table(k = c(2, 1), v = 3:4, key = "k"); same <- dt; tables <- list(one = dt, two = data.table(z = 1))
hold <- function(table) { force(table); function() table }; held <- hold(dt)""",
    """counter <- function() { n <- 0; list(up = function() n <<- n + 1, get = function() n) }
tally <- counter(); up <- tally$up; up()
shared <- new.env(); for (n in c("q", "b", "zz", "a")) shared[[n]] <- n
shared$self <- shared; shared$big <- big + 1; pair <- list(shared, structure(1, home = shared))
lockBinding("q", shared); fixed <- 1; lockBinding("fixed", globalenv())
calls <- 0; delayedAssign("lazy", { calls <- calls + 1; "forced" })
makeActiveBinding("ticks", function() calls <<- calls + 10, globalenv())
waiting <- (function(a, b, ...) function() c(a, ...))({ calls <- calls + 100; 1 }, , 2, 3)
length.trap <- names.trap <- `[[.trap` <- as.list.trap <- format.trap <- function(x, ...) stop("run by saving")
trap <- structure(list(dt, structure(new.env(), class = "trap")), class = "trap")
chain <- NULL; for (i in 1:1500) chain <- list2env(list(rest = chain, i = i))
commented <- function(x) {
  x + 1 # kept
}""",
    """Stack <- R6::R6Class("Stack", list(push = function(x) { private$items <- c(private$items, x); invisible(self) }),
  list(items = NULL), list(size = function() length(private$items)))
stack <- Stack$new()$push(1)
Account <- setRefClass("Account", list(balance = "numeric"), methods = list(add = function(x) balance <<- balance + x))
account <- Account$new(balance = 1); joint <- list(account)
setClass("Shape", representation("VIRTUAL")); Square <- setClass("Square", contains = "Shape", representation(side = "numeric"))
setGeneric("area", function(shape) standardGeneric("area")); setMethod("area", "Square", function(shape) shape@side^2)
setMethod("show", "Square", function(object) cat("a square\\n")); setMethod("+", c("Square", "Square"), function(e1, e2) Square(side = e1@side + e2@side))
square <- Square(side = 2)""",
)
PROBES = """print(calls); print(ls(all.names = TRUE)); print(unique(search())); print(basename(getwd()))
print(list(pi, getOption("mine")$f(), Sys.getenv(c("STAGE", "R_PAPERSIZE"), NA), beside, RNGkind(), runif(2)))
print(format(structure(1, class = "coin"))); print(getHook("mine")[[1]]()); print(identical(theme_get(), theme_minimal()))
str(df); print(coef(summary(fit))); print(predict(fit, df[1:3, ])); print(coef(update(fit, . ~ x)))
print(summarise(grouped, m = mean(y))); print(head(ggplot_build(plot)$data[[1]])); print(identical(plot$layers[[1]]$geom, GeomPoint))
print(c(length(.hidden), sum(twin), sum(shared$big))); print(`a name; "odd"`); print(address(big) == address(twin))
add <- function(table) table[, new := v * 2]; invisible(add(dt)); invisible(tables$two[, w := 2])
print(list(same, tables, held(), key(dt), dt[.(2)], .subset2(trap, 1)))
up(); print(tally$get()); shared$b <- 5; print(c(pair[[1]]$self$b, attr(pair[[2]], "home")$b)); print(names(as.list(shared)))
print(c(bindingIsLocked("q", shared), bindingIsLocked("fixed", globalenv())))
print(c(lazy, lazy, ticks, ticks, waiting(), calls)); print(commented)
n <- 0; while (!is.null(chain)) { n <- n + chain$i; chain <- chain$rest }; print(n)
print(c(stack$push(2)$size, stack$clone()$push(3)$size, Stack$new()$size))
account$add(2); print(joint[[1]]$balance); print(class(try(account$balance <- "x", TRUE))); print(account$copy()$balance + Account$new(balance = 4)$balance)
show(square + square); print(c(area(square), is(square, "Shape"), area(new("Square", side = 3))))"""


def shown(client):
    answer = run(client, PROBES)
    return answer.stream(), answer.stream("stderr"), answer.replies[0]["execution_count"]


def test_session_goes_on_as_one_that_never_died(server, folder):
    need_r("data.table", "dplyr", "ggplot2", "R6")
    (folder / ".Rprofile").write_text("attach(list(helper = function() 1), name = 'profiles')\n")
    client, twin = (start_r(server, f"{folder.name}/{name}.ipynb") for name in "ab")
    for cell in (*CELLS, "assign('added', 2, 'profiles')"):
        sent = twin.submit(cell)
        run(client, cell)
        assert twin.wait(sent).status == "ok"
    # The second death is of a kernel whose state came from a snapshot.
    for _ in range(2):
        for each in (twin, client):
            run(each, "unserialize <- serialize <- function(...) stop('hides a name of base R')")
        client.kernel.save()
        variables = kill_and_recover(client.kernel)["variables"]
        assert variables["later_cells"] == [], variables["note"]
        assert (variables["lost"], variables["changed"], variables["settings"]["lost"]) == ([],) * 3
    assert {"df", ".hidden", 'a name; "odd"', "lazy", "ticks"} <= set(variables["restored"])
    assert not [name for name in variables["restored"] if name.startswith(".__")]
    assert {"library(dplyr)", "working folder", "$STAGE"} <= set(variables["settings"]["restored"])
    run(twin, "NULL")
    notice = run(client, "NULL").stream("stderr")
    expected = shown(twin)
    assert shown(client) == expected
    assert "A new R kernel is ready" in notice
    holds(client, "added + helper() == 3")


HANDLES = """con <- file("out.txt", "w"); closed <- file("other.txt", "w"); close(closed)
pointer <- getNativeSymbolInfo("R_zmq_poll", "pbdZMQ")$dll[["info"]]
wrapper <- structure(list(ptr = pointer), class = "database")
deep <- list(data = 1:3, db = list(log = con), frame = structure(data.frame(a = 1), problems = pointer))
box <- new.env(); box$log <- con; box$n <- 2
logger <- (function(to) { force(to); function(x) writeLines(x, to) })(con)
dots <- (function(...) { list(...); function() ..1 })(con)
compiled <- eval(bquote(function() .Call(.(pointer))))
frames <- sys.frames(); fine <- "here"
nested <- NULL; for (i in 1:1e5) nested <- list(nested)
pdf("open.pdf")"""


def test_what_cannot_come_back_is_named_and_costs_only_itself(server, folder):
    client = start_r(server, f"{folder.name}/a.ipynb")
    run(client, "con <- 1")
    run(client, HANDLES, "maker")
    # With no wait: whoever has a reply can count on that state.
    variables = kill_and_recover(client.kernel)["variables"]
    lost, changed = reasons(variables["lost"]), reasons(variables["changed"])
    assert reasons(variables["settings"]["lost"]) == {"graphics device (open.pdf)": "it was open"}
    assert lost.pop("nested").startswith("saving it")
    assert lost == {
        "con": "an open connection",
        "pointer": "an external pointer",
        "compiled": "an external pointer",
        "wrapper": "an external pointer",
        "dots": "it holds a connection inside a call or `...`",
    }
    assert {(each["cell"], each["cell_id"]) for each in variables["lost"]} == {(2, "maker")}
    assert changed.pop("frames")
    assert changed == {
        "deep": "`deep$db$log` was lost (an open connection); "
        '`attr(deep$frame, "problems")` was lost (an external pointer)',
        "box": "`box$log` was lost (an open connection)",
        "logger": "`to`, in an environment that it holds, was lost (an open connection)",
    }
    holds(
        client,
        'length(others <- lapply(1:9, function(i) file(paste0("new", i), "w"))) == 9',
        'fine == "here", deep$data == 1:3, box$n == 2, !exists("con")',
        'sapply(list(deep$db$log, box$log, closed), function(c) inherits(try(writeLines("x", c), TRUE), "try-error"))',
        'inherits(try(logger("x"), TRUE), "try-error")',
    )
