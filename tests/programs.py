"""Ordinary programs, each of which must do with the extension just what it does on stock.

`PORT` is that of a local server that notes all that it is sent.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Program:
    #: A snapshot is taken after each.
    cells: tuple[str, ...]
    #: Runs last, in the cell that kills the kernel.
    dying: str = ""
    #: The variables that the last snapshot leaves out.
    unprotected: str = ""


PROGRAMS = {
    "shelve": Program(
        ('import dbm.dumb, shelve; db = shelve.Shelf(dbm.dumb.open("r")); db["a"] = 1; db.sync()',),
        dying="db.update({str(n): n for n in range(100)}); db.sync()",
        unprotected="db",
    ),
    "objects that write when they are closed or collected": Program(
        (
            """import ctypes, json, os, pathlib, tempfile, weakref
class Store(dict):
    def __del__(self): pathlib.Path("store.json").write_text(json.dumps(self))
class Tidy:
    def __init__(self): self.finalizer = weakref.finalize(self, os.remove, "kept")
class Native:
    def close(self): ctypes.CDLL(None).creat(b"native", 0o600)
    def __del__(self): self.close()
store, tidy, native = Store(old=1), Tidy(), Native()
scratch = tempfile.TemporaryDirectory(dir="."); os.rename(scratch.name, "scratch"); scratch.name = "scratch"
for name in ("kept", "native", "scratch/file"): pathlib.Path(name).write_text("whole")""",
        ),
        dying='pathlib.Path("store.json").write_text("newer")',
        unprotected="native scratch store",
    ),
    "objects that write through others, or as they are loaded": Program(
        (
            """import atexit, logging, pathlib, weakref
def put(name, text): pathlib.Path(name).write_text(text)
class Disk:
    def get(self): return pathlib.Path("synced").read_text()
    def put(self, text): put("synced", text)
class Synced:
    def __init__(self): self.disk, self.text = Disk(), "old"
    def __del__(self):
        if self.disk.get() != self.text: self.disk.put(self.text)
class AtExit:
    def __init__(self): atexit.register(put, "at exit", "old")
    def __reduce__(self): return AtExit, ()
class Loaded:
    def __getstate__(self): return 1
class Finalized(Loaded):
    def __setstate__(self, _): weakref.finalize(self, put, "finalized", "old")
class Truncates(Loaded):
    def __setstate__(self, _): self.log = logging.FileHandler("log", "w")
class Announces(Loaded):
    def __setstate__(self, _): print("loaded", file=open("log", "a"), flush=True)
class Reopens(Loaded):
    def __setstate__(self, _): self.log = logging.FileHandler("log")
put("synced", "old"); put("log", "epoch 1")
synced, at_exit, finalized, truncates, announces, reopens = Synced(), AtExit(), Finalized(), Truncates(), Announces(), Reopens()""",
        ),
        dying='for name in ("synced", "at exit", "finalized"): put(name, "newer")',
        unprotected="announces at_exit finalized synced truncates",
    ),
    "open files": Program(
        (
            """import gzip, logging, numpy, sqlite3
log = logging.FileHandler("log"); log.emit(logging.makeLogRecord({"msg": "once"}))
buffered = open("buffered", "w"); buffered.write("not yet flushed")
packed = gzip.GzipFile("packed", "wb", mtime=0); packed.write(b"data")
mapped = numpy.memmap("mapped", mode="w+", shape=8); mapped[0] = 1
db = sqlite3.connect("db"); db.execute("create table t (x)"); db.execute("insert into t values (1)");""",
            "db.commit(); buffered.flush(); mapped[1] = 2; db.execute('select * from t').fetchall()",
        ),
        unprotected="buffered mapped packed",
    ),
    "pickling code with effects": Program(
        (
            """import ctypes, os, socket, subprocess
libc = lambda: ctypes.CDLL(None)
def noisy(effect): return type("Noisy", (), {"__getstate__": lambda self: [effect(), {}][1]})()
def quietly(effect):
    try: effect()
    except BaseException: pass
def native_connect(): libc().connect(libc().socket(2, 1, 0), b"\\2\\0" + PORT.to_bytes(2, "big") + bytes([127, 0, 0, 1, *bytes(8)]), 16)
open("mine", "w").close()
appends = noisy(lambda: open("audit", "a").write("x"))
posts = noisy(lambda: socket.create_connection(("127.0.0.1", PORT)).send(b"x"))
starts = noisy(lambda: subprocess.run(["touch", "started"]))
hides = noisy(lambda: quietly(lambda: os.remove("mine")))
c_writes = noisy(lambda: libc().creat(b"created", 0o600))
c_posts = noisy(native_connect)
c_starts = noisy(lambda: libc().system(b"touch started"))
socket.create_connection(("127.0.0.1", PORT)).send(b"the one that the user makes")""",
        ),
        unprotected="appends c_posts c_starts c_writes hides posts starts",
    ),
    "children and at-fork handlers": Program(
        (
            """import ctypes, os, signal, subprocess, time
__no_snapshot__ = ["in_c"]
heard = []
signal.signal(signal.SIGCHLD, lambda *_: heard.append("SIGCHLD"))
os.register_at_fork(before=lambda: heard.append("Python"), after_in_parent=lambda: heard.append("after"))
in_c = ctypes.CFUNCTYPE(None)(lambda: heard.append("C"))
ctypes.CDLL(None)["__register_atfork"](in_c, None, None, None)""",
            "heard",
            # The second of these runs while the writer of the first one's snapshot ends.
            "time.sleep(1)\f"
            "pid = os.posix_spawnp('sleep', ['sleep', '0.5'], os.environ); os.wait()[0] == pid, heard",
            # This child may end before or after the parent's handler runs.
            "if not os.fork(): os._exit(0)\nos.wait(); sorted(heard)\n",
        ),
        unprotected="in_c",
    ),
    "a pool": Program(
        (
            "import multiprocessing; pool = multiprocessing.get_context('fork').Pool(2)",
            "print(pool.map(abs, [-1, -2]), len(multiprocessing.active_children())); pool.terminate()",
        ),
    ),
    "Django": Program(
        (
            """import django, os; from django.conf import settings
os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "1"
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db"}}, INSTALLED_APPS=["django.contrib.contenttypes"])
django.setup(); del settings
from django.contrib.contenttypes.models import ContentType
def prepare():
    with django.db.connection.schema_editor() as editor: editor.create_model(ContentType)
    def note(execute, sql, *rest):
        with open("queries", "a") as file: print(sql, file=file)
        return execute(sql, *rest)
    django.db.connection.execute_wrappers.append(note)
prepare(); lazy = ContentType.objects.all()""",
            "lazy._result_cache, lazy.count()",
        ),
        unprotected="lazy",
    ),
    "grpcio": Program(
        (
            """import concurrent.futures, grpc
echo = {"Echo": grpc.unary_unary_rpc_method_handler(lambda request, context: request)}
server = grpc.server(concurrent.futures.ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("Test", echo)]); del echo
channel = grpc.insecure_channel(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}", [("grpc.enable_http_proxy", 0)]); server.start()
channel.unary_unary("/Test/Echo")(b"one")""",
            'channel.unary_unary("/Test/Echo")(b"two")',
        ),
        unprotected="channel server",
    ),
    "tokenizers": Program(
        (
            """import tokenizers
tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "?": 1}, unk_token="?"))
len(tokenizer.encode_batch(["a"] * 1000))""",
            'tokenizer.encode_batch(["b"] * 1000)[0].ids',
        ),
    ),
}
