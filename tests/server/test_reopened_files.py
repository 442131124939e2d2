"""What was open for reading is opened again, unless its file is no longer the same."""

from methods import both_methods
from scenes import check, kill_and_recover, lost, saved, survive


@both_methods
def test_file_is_read_on_from_where_it_was(client, folder):
    lines = "".join(f"{n} é\r\n" for n in range(9000))
    (folder / "lines").write_bytes(lines.encode())
    (folder / "wide").write_bytes(lines.encode("utf-16"))
    make = """
opened = {newline: open("lines", newline=newline) for newline in (None, "", "\\n", "\\r", "\\r\\n")}
for file in opened.values(): file.readline()
for count in (1, 900, 8999):
    opened[count] = open("lines", encoding="latin-1" if count == 900 else "utf-8")
    for _ in range(count): next(opened[count])
opened["wide"] = open("wide", encoding="utf-16"); opened["wide"].read(7)
opened["binary"] = open("lines", "rb"); opened["binary"].read(5)
opened["raw"] = open("lines", "rb", buffering=0); opened["raw"].read(9)
opened["ended"] = open("lines"); list(opened["ended"])
"""
    variables = survive(
        client,
        f"""import gzip, os{make}
text = open("lines"); below = text.buffer; text.read(2)
written = open("written", "w"); updated = open("lines", "r+"); pipe = os.fdopen(os.pipe()[0])
deleted = open("deleted", "w").close() or open("deleted"); os.remove("deleted")
os.mkdir("sub"); os.chdir("sub"); at = [os.lseek(f.fileno(), 0, 1) for f in opened.values()]""",
        "assert at == [os.lseek(f.fileno(), 0, 1) for f in opened.values()]",
    )
    assert lost(variables) == {
        **dict.fromkeys(("written", "updated", "pipe"), "an open file"),
        "deleted": "a file that was deleted or replaced while it was open",
    }
    assert not variables["changed"]
    check(
        client,
        "text.buffer is below and (text.name, text.mode, text.read(1)) == ('lines', 'r', 'é')",
        f"os.chdir('..'); back = opened{make}",
        "not [key for key in opened if list(back[key]) != list(opened[key])]",
    )
    assert (folder / "lines").read_bytes() == lines.encode()


@both_methods
def test_maps_and_hdf5_files_are_opened_again_unless_they_have_changed(client, folder):
    state = saved(
        client,
        """import h5py, numpy as np
grid = np.arange(10**6).reshape(1000, 1000)
for name in ("a", "edited", "gone"): np.save(name, np.asfortranarray(grid))
for name in ("a.h5", "edited.h5"):
    with h5py.File(name, "w") as made: made["g/d"] = grid[:3]; made.attrs["k"] = 1
del made, grid
mapped = np.load("a.npy", mmap_mode="r"); column = mapped[::-2, 3]; plain = np.asarray(mapped).T[1]
alone = np.memmap("a.npy", "u1", "r", offset=5001, shape=9)[2:]; expected = alone.tolist()
edited = np.load("edited.npy", mmap_mode="r"); gone = np.load("gone.npy", mmap_mode="r"); reading = open("edited.npy", "rb")
writable = np.load("a.npy", mmap_mode="r+"); private = np.load("a.npy", mmap_mode="c")
file = h5py.File("a.h5"); group = file["g"]; data = group["d"]; only = h5py.File("a.h5")["g/d"]
edited_h5 = h5py.File("edited.h5"); output = h5py.File("out.h5", "w")""",
    )
    assert state["snapshot"]["bytes"] < 10**5
    before = {name: (folder / name).read_bytes() for name in ("a.npy", "a.h5", "out.h5")}
    for name in ("edited.npy", "edited.h5"):
        with open(folder / name, "r+b") as file:
            file.write(b"x")
    (folder / "gone.npy").unlink()
    assert lost(kill_and_recover(client.kernel)["variables"]) == {
        "writable": "a memory-mapped array",
        "private": "a memory-mapped array",
        "output": "an HDF5 file that is open for writing",
        "gone": f"the file {folder}/gone.npy is gone",
        "edited": f"the file {folder}/edited.npy has changed since the snapshot",
        "reading": f"the file {folder}/edited.npy has changed since the snapshot",
        "edited_h5": f"the file {folder}/edited.h5 has changed since the snapshot",
    }
    check(
        client,
        "type(mapped) is type(column) is np.memmap and type(plain) is np.ndarray",
        "mapped[2, 1] == plain[2] == 2001 and column[0] == 999003 and alone.tolist() == expected",
        "np.shares_memory(mapped, column) and column.mode == 'r' and not plain.flags.writeable",
        "file.mode == 'r' and file.attrs['k'] == 1 and data[2, 1] == only[2, 1] == 2001",
        "data.parent == group and not file.close() and not data and only",
    )
    assert before == {name: (folder / name).read_bytes() for name in before}
    assert not (folder / "gone.npy").exists()
