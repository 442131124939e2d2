"""Databases in memory come back whole, those in files are opened again, and the rest is named."""

from methods import both_methods, only_fork
from scenes import check, kill_and_recover, lost, saved, survive

KEPT = "what its open transaction wrote is kept, and can no longer be rolled back"
RAISES = """def raises(words, action):
    try: action()
    except Exception as error: return words in str(error)
"""


def changed(variables):
    found = {}
    for entry in variables["changed"]:
        found.setdefault(entry["name"], []).append(entry["reason"])
    return found


def on_disk(folder):
    files = (path for path in folder.iterdir() if path.is_file())
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


@only_fork
def test_sqlite_in_memory_comes_back_as_the_next_cell_would_find_it(client):
    variables = survive(
        client,
        RAISES
        + '''import functools, sqlite3, threading
conn = sqlite3.connect(":memory:", detect_types=sqlite3.PARSE_COLNAMES)
conn.executescript("""pragma foreign_keys = on; pragma cache_size = 77; pragma user_version = 4;
pragma case_sensitive_like = on;
create table t (id integer primary key, x); create index ix on t (x); create table log (x references t);
create view v as select x from t; create trigger tr after insert on t begin insert into log values (new.id); end;
insert into t values (1, 'a'), (2, 'b'), (3, 'c'); create table big as select randomblob(3000000) b;
create temp table tt (id integer primary key autoincrement, y); insert into tt values (9, 'y'); delete from tt;
create temp table gaps (z, twice as (2 * z)); insert into gaps (rowid, z) values (5, 1); create unique index temp.ux on gaps (z);
create temp view tv as select * from gaps; create virtual table temp.words using fts5(w); insert into words values ('hi there');
attach ':memory:' as other; create table other.o as select 7 n;""")
conn.row_factory = sqlite3.Row
cur = conn.cursor(); row = cur.execute("select * from t").fetchall()[0]
unread = conn.execute("select x from t"); unread.fetchone()
endless = conn.execute("with recursive n(i) as (select 1 union all select i from n) select i from n")
endless.row_factory = None; unused = conn.cursor(); shut = conn.cursor(); shut.close()
pending = sqlite3.connect("", isolation_level="IMMEDIATE"); pending.text_factory = bytes
pending.execute("create table p (x)"); writer = pending.execute("insert into p values ('u')")
closed = sqlite3.connect(":memory:"); orphan = closed.cursor(); closed.close()
class Mine(sqlite3.Connection): pass
def elsewhere(): global mine; mine = sqlite3.connect(":memory:", factory=Mine, check_same_thread=False)
(thread := threading.Thread(target=elsewhere)).start(); thread.join(); del thread; mine.me = mine
said = []; mine.set_trace_callback(lambda sql: said.append(sql))
class Count:
    n = 0
    def step(self, _): self.n += 1
    def finalize(self): return self.n
extended = sqlite3.connect(":memory:"); extended.create_function("f", 1, abs); extended.create_aggregate("n", 1, Count)
for k in (2, 3): extended.create_function(f"times{k}", 1, lambda x, k=k: k * x, deterministic=True)
extended.create_function("bound", 1, functools.partial(lambda a, b: a - b, 10)); extended.create_function("shout", 1, "{}!".format)
extended.create_collation("backwards", lambda a, b: (a < b) - (a > b))
one, two = (sqlite3.connect("file:both?mode=memory&cache=shared", uri=True) for _ in "12")
spilled = sqlite3.connect(""); spilled.execute("create table s as select randomblob(9000000)");''',
    )
    assert lost(variables) == {"spilled": "a temporary database that has outgrown its cache"}
    assert changed(variables) == {
        "endless": ["its unread rows are lost"],
        "pending": [KEPT],
        "writer": [KEPT],
        "extended": [
            "some of the SQL functions and collations that were added to it are lost (shout)"
        ],
        "two": ["it has its own copy of a database that it shared with another"],
    }
    check(
        client,
        "def ask(sql, on=conn): return [tuple(row) for row in on.execute(sql)]\n",
        "type(row) is sqlite3.Row and dict(row) == {'id': 1, 'x': 'a'}",
        "row == conn.execute('select * from t').fetchone()",
        "cur.connection is conn is unread.connection and type(unused) is sqlite3.Cursor",
        "cur.description[1][0] == 'x' and cur.fetchall() == []",
        "[row['x'] for row in unread] == ['b', 'c'] and unread.execute('select 5').fetchone()[0] == 5",
        "raises('unread rows were lost', endless.fetchone) and raises('closed', shut.fetchone)",
        "raises('closed', closed.cursor) and raises('closed', orphan.fetchall)",
        "ask('select * from v, other.o') == [(x, 7) for x in 'abc']",
        "ask('select length(b) from big') == [(3000000,)] and ask('select count(*) from t indexed by ix')",
        "ask('select * from pragma_cache_size, pragma_user_version') == [(77, 4)]",
        "ask('select rowid, * from gaps') == [(5, 1, 2)] and ask('select * from tv') == [(1, 2)]",
        "ask(\"select w, 'a' like 'A' from words('hi')\") == [('hi there', 0)]",
        "conn.execute('insert into tt (y) values (0)').lastrowid == 10",
        "raises('UNIQUE', lambda: ask('insert into gaps values (1)'))",
        "raises('FOREIGN', lambda: ask('insert into log values (99)'))",
        "not ask('insert into t values (4, 0)') and len(ask('select * from log')) == 4",
        "conn.execute('select 1 as \"a [b]\"').description[0][0] == 'a'",
        "ask(\"select f(-1), n(0), times2(1), times3(1), bound(1), 'a' < 'b' collate backwards\", extended) == [(1, 1, 2, 3, 9, 0)]",
        "pending.in_transaction and pending.isolation_level == 'IMMEDIATE'",
        "ask('select * from p', pending) == [(b'u',)] and (writer.rowcount, writer.lastrowid) == (1, 1)",
        "type(mine) is Mine and mine.me is mine and ask('select 1', mine) and said == ['select 1']",
        """from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor() as pool:
    assert pool.submit(mine.cursor).result() and raises('thread', pool.submit(conn.cursor).result)""",
    )
    survive(client, "again = conn.execute('select x from t'); again.fetchone(); del ask")
    check(
        client, "again.fetchone()['x'] == 'b' and len(conn.execute('select * from tt').fetchall())"
    )


@only_fork
def test_default_connection_of_duckdb_comes_back_and_is_not_mentioned_if_unused(client):
    unused = survive(client, "import duckdb")["settings"]
    variables = survive(client, "duckdb.sql('create table t as select 7 x');")
    assert (unused["restored"], variables["settings"]) == (
        [],
        {"restored": ["DuckDB's default connection"], "lost": []},
    )
    check(client, "duckdb.sql('from t').fetchall() == [(7,)]")


def test_sqlalchemy_models_are_named_and_cost_no_engine(client):
    cell = """import sqlalchemy as sa; from sqlalchemy.orm import declarative_base
Base = declarative_base()
class User(Base):
    __tablename__ = "users"; id = sa.Column(sa.Integer, primary_key=True)
engine = sa.create_engine("sqlite://"); Base.metadata.create_all(engine); user = User(id=1)"""
    assert lost(survive(client, cell)).keys() == {"Base", "User", "user"}
    check(client, "sa.inspect(engine).get_table_names() == ['users']")


@both_methods
def test_database_files_are_opened_again_and_saving_does_not_touch_them(
    client, folder, snapshot_method
):
    saved(
        client,
        RAISES
        + """import duckdb, os, sqlalchemy as sa, sqlite3
def make(name, *more):
    made = sqlite3.connect(name)
    made.executescript(";".join([*more, "create table t (x); insert into t values (1), (2)"]))
    return made
plain = make("odd?#%.db", "pragma synchronous = off; pragma foreign_keys = on; create temp table tt as select 3")
wal = make("wal.db", "pragma journal_mode = wal"); busy = make("busy.db"); busy.execute("insert into t values (3)")
gone, swapped, stale = make("gone.db"), make("swapped.db"), make("renewed.db")
os.remove("renewed.db"); renewed = make("renewed.db")
reader = sqlite3.connect("file:wal.db?mode=ro", uri=True); untouched = sqlite3.connect("new.db")
both = sqlite3.connect(":memory:"); both.execute("attach 'wal.db' as w"); cur = plain.execute("select * from t")
duck = duckdb.connect("a.duckdb"); duck.execute("create table t as select 1 x; create temp table tt as select 2")
twin = duck.cursor(); twin.execute("begin; insert into t values (5)")
duckdb.connect("b.duckdb").execute("create table t as select 4").close()
duck_reader = duckdb.connect("b.duckdb", read_only=True); duck_reader.execute("create temp table tt as from t")
duck_gone = duckdb.connect("gone.duckdb")
make("engine.db").close(); engine = sa.create_engine("sqlite:///engine.db", pool_size=3); lazy = sa.create_engine("sqlite:///later.db")
@sa.event.listens_for(engine, "connect")
def prepare(below, _): below.execute("pragma foreign_keys = on")
link = engine.connect(); link.exec_driver_sql("create temp table tt as select 8"); link.exec_driver_sql("insert into t values (3)")
make("engine_gone.db").close(); engine_gone = sa.create_engine("sqlite:///engine_gone.db")
os.mkdir("sub"); os.chdir("sub")""",
    )
    before = on_disk(folder)
    # Only the user's files: IPython's history locks its own after each cell.
    inodes = tuple(f":{file.stat().st_ino}" for file in folder.iterdir())
    locks = f"sorted(w[1:] for w in map(str.split, open('/proc/locks')) if str(os.getpid()) in w and w[5].endswith({inodes}))"
    saved(client, f"locks = {locks}")
    saved(client, f"assert locks and locks == {locks} and busy.in_transaction")
    assert on_disk(folder) == before
    for name in ("gone.db", "swapped.db", "gone.duckdb", "engine_gone.db"):
        (folder / name).unlink()
    (folder / "swapped.db").write_bytes(b"")
    variables = kill_and_recover(client.kernel)["variables"]
    assert lost(variables) == {
        "stale": "a database whose file was deleted or replaced while it was open",
        "gone": f"the file {folder}/gone.db is gone",
        "swapped": f"the file {folder}/swapped.db has been replaced since the snapshot",
        "duck_gone": f"the file {folder}/gone.duckdb is gone",
        "engine_gone": f"the file {folder}/engine_gone.db is gone",
    }
    if snapshot_method == "inline":
        assert changed(variables).keys() == {"busy", "link", "cur", "duck", "twin", "duck_reader"}
    else:
        assert changed(variables) == {
            name: ["its open transaction is lost"] for name in ("busy", "twin", "link")
        }
        check(
            client,
            "cur.fetchall() == [(1,), (2,)] and duck.execute('from tt').fetchall() == [(2,)]",
            "duck_reader.execute('from tt').fetchall() == [(4,)]",
        )
    check(
        client,
        "def ask(on, sql='select * from t'): return on.execute(sql).fetchall()\n",
        "ask(plain) == ask(wal) == ask(busy) == ask(reader) == ask(both) == ask(renewed) == [(1,), (2,)]",
        "ask(untouched, 'select * from sqlite_master') == []",
        "ask(plain, 'select * from tt, pragma_synchronous, pragma_foreign_keys') == [(3, 0, 1)]",
        "raises('readonly', lambda: ask(reader, 'delete from t')) and not ask(wal, 'delete from t')",
        "ask(duck) == ask(twin) == [(1,)] and ask(duck, 'delete from t')",
        "ask(duck_reader) == [(4,)] and raises('read-only', lambda: ask(duck_reader, 'delete from t'))",
        "link.engine is engine and link.exec_driver_sql('select * from t, tt').all() == [(1, 8), (2, 8)]",
        "engine.connect().exec_driver_sql('select count(*), foreign_keys from t, pragma_foreign_keys').all() == [(2, 1)]",
        "str(engine.url) == 'sqlite:///engine.db' and engine.pool.size() == 3 and not os.listdir()",
    )
    after = on_disk(folder)
    assert not {"gone.db", "gone.duckdb", "engine_gone.db", "later.db"} & after.keys()
    assert after["swapped.db"][0] == b""
    assert all(after[name] == before[name] for name in ("odd?#%.db", "b.duckdb", "new.db"))


@only_fork
def test_duckdb_and_engines_in_memory_come_back(client):
    variables = survive(
        client,
        RAISES
        + '''import duckdb, os, pandas as pd, sqlalchemy as sa, sqlalchemy.orm
df = pd.DataFrame({"n": [1, 2], "s": ["a", "b"]}); df.to_csv("a.csv")
con = duckdb.connect(); con.register("registered", df)
con.execute("""create type mood as enum ('up', 'down'); create sequence s; create schema extra;
create table t (id int primary key default nextval('s'), m mood, h hugeint); insert into t (m, h) values ('up', 1 + 2::hugeint * 9e18::hugeint);
create table extra.big as from range(1000000); create view v as select m from t; create macro twice(x) as 2 * x;
create view of_df as from df; create view of_file as from 'a.csv';
create temp sequence ts start 4; create temp table tt (a int unique, b as (a + 1)); insert into tt values (1); create index ti on tt (a);
create temp view tv as from tt; set variable k = [3]; set default_order = 'desc';
attach ':memory:' as other; create table other.o as select 7;"""); os.remove("a.csv")
sibling = con.cursor(); sibling.execute("use other"); relation = con.sql("from t")
pending = duckdb.connect(); pending.execute("begin; create table p as select 1")
extended = duckdb.connect(); extended.create_function("f", lambda x: x, ["BIGINT"], "BIGINT")
extended.execute("create temp macro m() as 1; from range(3)")
closed = duckdb.connect(); closed.close()
engine = sa.create_engine("sqlite://"); df.to_sql("t", engine); link = engine.connect()
static = sa.create_engine("sqlite://", poolclass=sa.StaticPool); df.to_sql("u", static)
Session = sa.orm.sessionmaker(engine); session = Session()
custom = sa.create_engine("sqlite://", creator=lambda: None)''',
    )
    assert lost(variables) == {
        "relation": "a DuckDB relation, which is a query and not its result",
        "session": "a database session",
        "custom": "an engine that has its own way to connect",
    }
    assert changed(variables) == {
        "pending": [KEPT],
        "extended": [
            "its unread rows are lost",
            "the Python functions that were added to it are lost (f)",
            "some of its temporary objects are lost (m)",
        ],
    }
    check(
        client,
        "def ask(sql, on=con): return on.execute(sql).fetchall()\n",
        "ask('from t') == [(1, 'up', 18 * 10**18 + 1)] and ask('from v, other.o') == [('up', 7)]",
        "ask(\"select nextval('s'), nextval('ts'), twice(2), getvariable('k')\") == [(2, 4, 4, [3])]",
        "ask('from extra.big order by 1 limit 1') == [(999999,)] and ask('from tv') == [(1, 2)]",
        "ask('from registered') == ask('from of_df') == [(1, 'a'), (2, 'b')]",
        "raises('Constraint', lambda: ask('insert into tt values (1)')) and ask('drop index ti') == []",
        "len(ask('show databases')) == 2",
        "ask('insert into other.o values (8)') and ask('from o', sibling) == [(7,), (8,)]",
        "ask('from p', pending) == [(1,)] and not ask('commit', pending) and raises('closed', closed.cursor)",
        "pd.read_sql('select n, s from t', engine).equals(df) and pd.read_sql('select n, s from u', static).equals(df)",
        "link.scalar(sa.text(\"select count(*) from t where s regexp 'a'\")) == 1",
        "Session().scalar(sa.text('select count(*) from t')) == 2",
    )
