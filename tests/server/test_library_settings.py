"""What each library keeps globally is after a death as it is in a kernel that had none."""

import pytest

from tests.scenes import check, goes_on_alike, kill_and_recover, saved, survive, warnings_in

PLOT = """import hashlib, io
figure = plt.figure(); plt.plot([1, 2], 'b'); plt.imshow([[1, 2]], cmap='mine'); plt.title('t')
figure.savefig(file := io.BytesIO(), format='raw'); plt.close()
hashlib.md5(file.getvalue()).hexdigest()"""
SHOWN = "sorted(get_ipython().display_formatter.format({})[0].items())"


def test_standard_library(client, folder):
    cells = [
        "import csv, collections.abc, decimal, gc, io, locale, logging, os, resource, signal, socket, sys, time, warnings",
        "context = decimal.getcontext(); context.prec = 50; sys.setrecursionlimit(7000)",
        "warnings.simplefilter('error', UserWarning); warnings.filterwarnings('ignore', 'quiet')",
        "logging.basicConfig(level='INFO', stream=sys.stdout, format='%(name)s: %(message)s')",
        "log = logging.getLogger('mine'); handler = logging.FileHandler(f'{os.getpid()}.log', 'w'); log.addHandler(handler); log.info('one')",
        "locale.setlocale(locale.LC_ALL, 'C.UTF-8'); os.umask(0o027); os.environ['TZ'] = 'EST5'; time.tzset()",
        "resource.setrlimit(resource.RLIMIT_NOFILE, (900, 1000)); socket.setdefaulttimeout(9); gc.disable()",
        "csv.register_dialect('bars', delimiter='|'); signal.signal(signal.SIGTERM, lambda *_: print('term'))",
        "@collections.abc.Sequence.register\nclass Rows: pass",
    ]
    probes = [
        "print(decimal.Decimal(1) / 7, decimal.getcontext() is context, sys.getrecursionlimit())",
        "warnings.warn('quiet')\ntry: warnings.warn('loud')\nexcept UserWarning: print('raised')",
        "log.info('two'); log.debug('no'); print(open(handler.baseFilename).read(), log.handlers == [handler])",
        "locale.setlocale(locale.LC_ALL), os.umask(0), time.localtime(0).tm_hour, gc.isenabled()",
        "resource.getrlimit(resource.RLIMIT_NOFILE), socket.getdefaulttimeout(), csv.get_dialect('bars').delimiter",
        "signal.raise_signal(signal.SIGTERM); issubclass(Rows, collections.abc.Sequence)",
    ]
    variables = goes_on_alike(client, cells, probes)
    assert warnings_in(variables) == set()
    assert {"the decimal context", "logging", "warning filters"} <= {
        *variables["settings"]["restored"]
    }


def test_ipython(client, folder):
    (folder / "feats.py").write_text("def f(): return 1")
    cells = [
        "%load_ext autoreload\n%autoreload 2\nfrom feats import f",
        "from __future__ import annotations",
        "%config InteractiveShell.ast_node_interactivity = 'all'\n%precision 2\n%xmode Minimal\n%alias hello echo hello",
        "from IPython.core.magic import *\n@register_line_magic\ndef shout(line): return line.upper()",
        "@magics_class\nclass Mine(Magics):\n    n = 0\n    @cell_magic\n    def count(self, line, cell): self.n += 1; return self.n\nget_ipython().register_magics(Mine)",
        "%%count\ntext",
        "class Point: pass\nip = get_ipython()\nip.display_formatter.formatters['text/plain'].for_type(Point, lambda o, p, c: p.text('P'))",
        "ip.events.register('pre_run_cell', lambda info: print('before'))",
    ]
    probes = [
        "def g(x: Unknown): pass\ng.__annotations__\n1 / 3\nPoint()\nip.InteractiveTB.mode",
        "%precision 4\n1 / 3",
        "%shout a\n%hello",
        "%%count\ntext",
    ]
    assert warnings_in(goes_on_alike(client, cells, probes)) == set()
    (folder / "feats.py").write_text("def f(): return 22")
    check(client, "f() == 22")


def test_numpy_pandas_and_plots(client):
    cells = [
        "%config InlineBackend.figure_format = 'svg'\n%matplotlib inline",
        "import numpy as np, pandas as pd, matplotlib as mpl, matplotlib.pyplot as plt, seaborn as sns",
        "np.set_printoptions(precision=2); np.seterr(divide='raise'); np.add([1], 2)",
        "pd.set_option('display.max_rows', 4); pd.options.display.float_format = lambda v: f'<{v}>'",
        "sns.set_theme(style='darkgrid'); plt.rc('lines', linewidth=9); plt.rcParams['figure.figsize'] = (2, 1)",
        "mpl.colormaps.register(mpl.colors.ListedColormap(['red', 'blue'], 'mine')); plt.plot([1])",
        "from tqdm import tqdm; tqdm.pandas(disable=True)\nfor n in (bar := tqdm(range(3))): pass",
    ]
    probes = [
        "np.ones(2) / 3, np.geterr(), pd.Series(range(9)) / 2, pd.Series([1]).progress_apply(str), bar.n",
        PLOT,
        "[*get_ipython().display_formatter.format(plt.figure())[0]], plt.get_backend(), plt.isinteractive()",
    ]
    variables = goes_on_alike(client, cells, probes)
    assert warnings_in(variables) == set() and "bar" not in variables["restored"]
    assert "image/svg+xml" in client.run("plt.plot([1]);").of("display_data")[0]["data"]


def test_sklearn_sympy_polars_plotly_and_xarray(client):
    cells = [
        "import sklearn, polars as pl, xarray as xr, plotly.io as pio, plotly.express as px\nfrom sympy import *",
        "sklearn.set_config(display='text'); pl.Config.set_tbl_rows(2); pl.Config.set_float_precision(1); xr.set_options(display_width=40)",
        "pio.templates['mine'] = {'layout': {'width': 70}}; pio.templates.default = 'mine'; pio.renderers.default = 'json'; px.defaults.height = 99",
        "init_printing(order='rev-lex', use_latex='mathjax'); x = symbols('x'); f = Function('f'); kept = Add(x, x, evaluate=False); e = f(x) + pi",
    ]
    probes = [
        "print(sklearn.get_config(), pl.DataFrame({'a': [0.25] * 9}), xr.get_options()['display_width'])",
        "print(px.line(y=[1]).layout, pio.renderers.default)",
        SHOWN.format("[x**2 + x, kept, e]") + ".__repr__()",
        SHOWN.format("e.subs(f(x), 1) + x") + ".__repr__()",
    ]
    variables = goes_on_alike(client, cells, probes)
    assert warnings_in(variables) == set()
    assert {*variables["own"]} == {"x", "f", "kept", "e"}


def test_torch_and_jax(client):
    pytest.importorskip("torch"), pytest.importorskip("jax")
    cells = [
        "import torch, jax; jax.config.update('jax_enable_x64', True); third = (jax.numpy.ones(1) / 3).block_until_ready()",
        "torch.set_default_dtype(torch.float64); torch.manual_seed(1); torch.rand(3); torch.set_printoptions(precision=2)",
        "model, kept = torch.nn.Linear(2, 1), {}\nmodel.register_forward_hook(lambda m, i, out: kept.update(out=out))",
        "loss = model(torch.ones(2)).sum(); loss.backward(); torch.set_grad_enabled(False)",
        "def a(x: int): return x + 1",
        "def b(x: int): return x + 2",
    ]
    probes = [
        "torch.rand(2), torch.ones(1).dtype, torch.is_grad_enabled(), third.dtype, float(third[0])",
        "loss.item(), kept['out'].item(), model.weight.grad, model(torch.zeros(2)) is kept['out']",
        "torch.jit.script(b)(1)",
    ]
    variables = goes_on_alike(client, cells, probes)
    assert warnings_in(variables) == {"loss", "kept"} and variables["lost"] == []


def test_function_that_was_compiled_with_other_globals_is_named(client):
    variables = survive(
        client,
        "import numba, polars as pl; fixed = 1",
        "k = 1\n@numba.njit\ndef stale(): return k\n@numba.njit\ndef sound(): return fixed\n@numba.njit\ndef later(): return k",
        "stale(); sound(); k = 2; plan = pl.LazyFrame({'a': [1]}).select(pl.col('a').map_elements(lambda v: v * k, pl.Int64))",
    )
    assert warnings_in(variables) == {"stale", "plan"}
    check(client, "k = 3\nassert later() == 3 and sound() == 1")


def test_no_library_is_imported_that_the_session_had_not(client):
    variables = survive(
        client,
        "import numpy; x = 1",
        "import sys; before = {name.partition('.')[0] for name in sys.modules}",
    )
    assert variables["settings"] == {"restored": [], "lost": []}
    check(
        client,
        "{name.partition('.')[0] for name in sys.modules} - before <= {*sys.stdlib_module_names}",
    )


def test_array_that_jax_is_still_computing_is_saved_once_it_is_ready(client, kernel):
    pytest.importorskip("jax")
    code = """import jax
x = jax.jit(lambda v: jax.lax.fori_loop(0, 2000, lambda _, m: m @ v, v))(jax.numpy.eye(300))
was_ready = x.is_ready()"""
    saved(client, code)
    kernel.until(lambda health: not health["snapshot"]["unprotected"])
    kill_and_recover(kernel)
    check(client, "x.sum() == 300 and not was_ready")
