"""With no fault, an R kernel of ours shows what a stock one does."""

import os
import signal
import subprocess

import psutil
import pytest
from scenes import need

from jupyter_kernel_recovery.agents.r.agent import PROFILE, PROFILE_VARIABLE
from jupyter_kernel_recovery.cli.client import HttpError
from tests.r.sessions import IRKERNEL, holds, need_r, reasons, run, start_r
from tests.support.client import eventually

pytestmark = pytest.mark.usefixtures("linux")

SLEEPS = "cat('begun'); flush.console(); Sys.sleep(1000)"
CELLS = (
    "set.seed(2)",
    """print(runif(1)); print(ls(all.names = TRUE)); print(unique(search())); print(getOption("from_profile"))
print(names(options())); print(getHook(packageEvent("IRkernel", "onLoad"))); print(showConnections())
print(Sys.getenv(c("R_PROFILE_USER", "JUPYTER_KERNEL_RECOVERY_PROFILE"), NA)); print(compiler::enableJIT(-1))""",
    """options(warn = 2); set.seed(1); x <- runif(1e6); x[2] <- 0
out <- file(name <- tempfile(), "w"); cat("buffered", file = out); piped <- pipe("cat > /dev/null", "w")
note <- function(e) cat("finalized\\n", file = paste0(name, "2"), append = TRUE)
invisible(gc()); invisible(reg.finalizer(new.env(), note))""",
    """where <- tracemem(x); x[1] <- 0; untracemem(x); close(piped); close(out); invisible(gc())
print(list(readLines(name, warn = FALSE), readLines(paste0(name, "2")), runif(1), warnings()))
print(parallel:::children()); print(parallel::mclapply(1:2, sqrt, mc.cores = 2)); print(length(sys.calls()))""",
    "fails <- function() stop('no'); fails()",
)


def test_cells_show_what_they_show_on_stock(server, folder):
    """Under `env -u`, R finds no word of us."""
    (folder / ".Rprofile").write_text("options(from_profile = 1); made_by_profile <- 2\n")
    ours = start_r(server, f"{folder.name}/a.ipynb")
    bare = ["env", "-u", "R_PROFILE_USER", "-u", PROFILE_VARIABLE, *IRKERNEL]
    stock = start_r(server, f"{folder.name}/b.ipynb", "bare", bare)
    for cell in CELLS:
        answers = [client.run(cell) for client in (ours, stock)]
        shown = [
            [*a.stream().split(), a.status, a.stream("stderr"), a.of("error")] for a in answers
        ]
        assert shown[0] == shown[1]
        assert (answers[0].status == "ok") == (cell is not CELLS[-1]), answers[0].error
        assert ours.kernel.save()["variables"]
    assert psutil.Process(ours.kernel.health()["pid"]).children() == []
    with pytest.raises(HttpError, match="Snapshots of R need IRkernel"):
        stock.kernel.save()


def test_kernel_in_another_pid_namespace_runs_without_snapshots(server):
    apart = [need("unshare"), "--pid", "--fork", "--kill-child"]
    if subprocess.run([*apart, "true"], capture_output=True).returncode:
        pytest.skip("a pid namespace cannot be made here")
    client = start_r(server, None, "apart", [*apart, *IRKERNEL])
    assert run(client, "cat(Sys.getpid())").stream() == "1"
    with pytest.raises(HttpError, match="pid namespace"):
        client.kernel.save()


def test_kernelspec_that_forbids_snapshots_is_never_forked(server):
    client = start_r(server, None, "private", metadata={"kernel_recovery": {"snapshots": False}})
    run(client, "x <- 1")
    holds(client, "!isNamespaceLoaded('parallel')")
    with pytest.raises(HttpError, match="kernelspec"):
        client.kernel.save()


@pytest.mark.parametrize(
    ("theirs", "files", "expected"),
    [
        (None, ("home/.Rprofile", ".Rprofile"), ".Rprofile NA"),
        (None, ("home/.Rprofile",), "home/.Rprofile NA"),
        ("~/own", ("home/own", ".Rprofile"), "home/own ~/own"),
        ("", (".Rprofile",), ""),
    ],
)
def test_profile_that_r_would_choose_is_run(tmp_path, theirs, files, expected):
    """In any R, such as one that another kernel embeds."""
    need_r()
    (tmp_path / "home").mkdir()
    for name in files:
        (tmp_path / name).write_text(f"cat('{name}', Sys.getenv('R_PROFILE_USER', NA))\n")
    env = {**os.environ, "HOME": str(tmp_path / "home"), "R_DEFAULT_PACKAGES": "NULL"}
    env.update(
        {"R_PROFILE_USER": str(PROFILE), PROFILE_VARIABLE: "" if theirs is None else f"={theirs}"}
    )
    command = [need("R"), "--slave", "-e", "cat(ls(all.names = TRUE))"]
    ran = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == (expected, "")


def test_interrupt_that_just_misses_its_cell_ends_nothing(server):
    """IRkernel logs between any two requests, where it expects no interrupt."""
    client = start_r(server, None)
    run(
        client,
        """hits <- 0; hit <- function() { hits <<- hits + 1; tools::pskill(Sys.getpid(), 2); for (i in 1:5000) i }
trace("log_debug", quote(if (..1 == "main loop: beginning") hit()), print = FALSE, where = asNamespace("IRkernel"))""",
    )
    holds(client, "hits > 0")
    assert client.kernel.incidents() == []


CRASHING_VECTOR = """#include <signal.h>
#include <Rinternals.h>
#include <R_ext/Altrep.h>
static R_xlen_t size(SEXP x) { return 1; }
static SEXP state(SEXP x) { raise(SIGSEGV); return R_NilValue; }
SEXP make(void) {
    R_altrep_class_t kind = R_make_altinteger_class("crashing", "base", NULL);
    R_set_altrep_Length_method(kind, size);
    R_set_altrep_Serialized_state_method(kind, state);
    return R_new_altrep(kind, R_NilValue, R_NilValue);
}"""


def test_faults_in_saving_never_reach_a_cell(server, folder):
    need_r()
    flags = subprocess.run(
        [need("R"), "CMD", "config", "--cppflags"], capture_output=True, text=True
    )
    include = flags.stdout.split() or ["-I/usr/share/R/include"]
    command = [need("cc"), "-x", "c", "-shared", "-fPIC", *include, "-o", folder / "crash.so", "-"]
    if subprocess.run(command, input=CRASHING_VECTOR, text=True).returncode:
        pytest.skip("R's headers are not installed")
    client = start_r(server, f"{folder.name}/a.ipynb")
    kernel = client.kernel
    run(
        client,
        "dyn.load('crash.so'); bad <- list(.Call('make')); good <- 1; kept <- tempfile(); cat('x', file = kept)",
    )
    assert reasons(kernel.save()["unprotected"]) == {"bad": "saving it ends the process"}
    holds(client, "file.exists(kept)")

    # An interrupt goes to the kernel's whole group, and a holder must not be in that.
    run(client, "rm(bad); good <- 2")
    running = client.submit(SLEEPS)
    client.wait(running, lambda answer: answer.stream())
    kernel.until(lambda health: health["snapshot"]["as_of"] == 3)
    kernel.action("interrupt")
    assert client.wait(running).status == "abort"

    # With none of R's connections left, a snapshot fails.
    run(client, "all <- list(); try(repeat all <- c(all, list(file(kept))), silent = TRUE)")
    answer = run(client, "for (each in all) close(each); good <- 3")
    assert answer.stream("stderr") == ""

    # A restart can be undone, whenever the news of that failure comes.
    kernel.action("restart")
    holds(client, "!exists('good')")
    kernel.route("POST", "restart", {"restore": kernel.route("GET", "snapshots")["before_restart"]})
    holds(client, "good == 3")


def test_interrupt_that_comes_as_the_kernel_forks_costs_no_snapshot(server):
    client = start_r(server, None)
    run(
        client,
        """trace("mcfork", bquote(if (Sys.getpid() == .(Sys.getpid())) tools::pskill(Sys.getpid(), 2)),
    print = FALSE, where = asNamespace("parallel"))""",
    )
    assert client.kernel.save()["as_of"] == 1


#: A holder collects garbage before it does anything else.
LATE_HOLDERS = """invisible(suppressMessages(trace("gc", print = FALSE, where = baseenv(),
    bquote(while (Sys.getpid() != .(Sys.getpid()) && file.exists("wait")) {
        file.create("held"); Sys.sleep(0.02)
    }))))"""


def test_holder_that_is_late_to_run_is_out_of_the_kernels_group_and_ports(server, folder):
    client = start_r(server, f"{folder.name}/a.ipynb")
    kernel = client.kernel
    (folder / "wait").touch()
    run(client, f"{LATE_HOLDERS}; x <- 1")
    eventually((folder / "held").exists, "a holder")
    client.wait(client.submit(SLEEPS), lambda answer: answer.stream())
    os.killpg(kernel.health()["pid"], signal.SIGKILL)
    kernel.until(lambda health: health["restore"])
    (folder / "wait").unlink()
    holds(client, "x == 1")
    assert kernel.health()["generation"] == 2
