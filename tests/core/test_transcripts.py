"""What is kept of a cell is what its messages result in, within the bounds."""

import json

from hypothesis import given
from hypothesis import strategies as st

from jupyter_kernel_recovery.core.message import Message
from jupyter_kernel_recovery.core.outputs import as_in_a_file
from jupyter_kernel_recovery.core.transcripts import Transcripts

KiB = 1024
END = [("execute_reply", {"status": "ok"}), ("status", {"execution_state": "idle"})]


def stream(text, name="stdout"):
    return "stream", {"name": name, "text": text}


def display(text, display_id=None, kind="display_data"):
    transient = {"transient": {"display_id": display_id}} if display_id else {}
    return kind, {"data": {"text/plain": text}, "metadata": {}, **transient}


def begin(transcripts, msg_id, cell_id=None):
    frames = ({"msg_id": msg_id, "msg_type": "execute_request"}, {}, {}, {"code": "code"})
    request = Message("shell", [json.dumps(frame).encode() for frame in frames])
    transcripts.begin(request, cell_id or msg_id, "client", None)
    return transcripts.find(msg_id)


def feed(transcripts, msg_id, messages):
    for kind, content in messages:
        transcripts.see(
            Message.make("iopub", kind, content, session="k", parent={"msg_id": msg_id})
        )


def kept(messages, **bounds):
    transcripts = Transcripts(**bounds)
    transcript = begin(transcripts, "a")
    feed(transcripts, "a", messages)
    return transcript.outputs


def read(outputs):
    return [
        (each["name"], each["text"]) if "text" in each else each["data"]["text/plain"]
        for each in as_in_a_file(outputs)
    ]


def on_a_screen(messages):
    """The same, a character at a time."""
    shown, clears, cursor = [], False, 0
    for kind, content in messages:
        display_id = content.get("transient", {}).get("display_id")
        for each in shown if display_id else ():
            if each.get("id") == display_id:
                each["text"] = content["data"]["text/plain"]
        if kind == "clear_output" and content["wait"]:
            clears = True
        elif kind != "update_display_data" and (clears or kind == "clear_output"):
            shown, clears = [], False
        if kind == "display_data":
            shown.append({"id": display_id, "text": content["data"]["text/plain"]})
        elif kind == "stream":
            if not shown or shown[-1].get("name") != content["name"]:
                shown, cursor = [*shown, {"name": content["name"], "text": ""}], 0
            for character in content["text"]:
                shown[-1]["text"], cursor = typed(shown[-1]["text"], cursor, character)
    return [(each["name"], each["text"]) if "name" in each else each["text"] for each in shown]


def typed(text, cursor, character):
    start = text.rfind("\n") + 1
    if character == "\n":
        return text + "\n", len(text) + 1
    if character == "\r":
        return text, start
    if character == "\b":
        return (
            (text[: cursor - 1] + text[cursor + 1 :], cursor - 1)
            if cursor > start
            else (text, cursor)
        )
    return text[:cursor] + character + text[cursor + 1 :], cursor + 1


IDS = st.sampled_from(["x", "y"])
MESSAGES = st.lists(
    st.builds(stream, st.text("ab█\r\n\b", max_size=8), st.sampled_from(["stdout", "stderr"]))
    | st.builds(display, st.text("abc", max_size=2), st.none() | IDS)
    | st.builds(display, st.text("def", max_size=2), IDS, st.just("update_display_data"))
    | st.tuples(st.just("clear_output"), st.fixed_dictionaries({"wait": st.booleans()})),
    max_size=20,
)


@given(MESSAGES, MESSAGES)
def test_it_is_what_a_screen_shows_and_a_replay_can_be_carried_on_from(first, rest):
    outputs = kept(first)
    assert read(outputs) == on_a_screen(first)
    replay = [(kind, json.loads(content)) for kind, content in outputs.messages(with_cursor=True)]
    replay += [("clear_output", {"wait": True})] * outputs.clears_next
    assert on_a_screen(replay + rest) == on_a_screen(first + rest)


def test_progress_bar_stays_small():
    outputs = kept(stream(f"\r{n}%") for n in range(5000))
    assert (read(outputs), outputs.size < KiB) == ([("stdout", "4999%")], True)


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.booleans(), st.integers(1, 3000)), max_size=30)
)
def test_past_the_bounds_the_ends_are_kept_and_each_missing_piece_is_counted(writes):
    transcripts = Transcripts(cell_bytes=32 * KiB, kernel_bytes=72 * KiB)
    made = {cell: [] for cell in "abc" if begin(transcripts, cell)}
    for cell, is_text, count in writes:
        names = (f"{len(made[cell]) + n}." for n in range(count if is_text else 1))
        pieces = [name if is_text else name * count for name in names]
        made[cell] += pieces
        feed(transcripts, cell, [stream("\n".join(pieces) + "\n") if is_text else display(*pieces)])
        assert transcripts.size == sum(each.size for each in transcripts) <= 72 * KiB
    for transcript in transcripts:
        assert transcript.outputs.size <= 32 * KiB
        found = []
        for output in as_in_a_file(transcript.outputs):
            if gap := output.get("metadata", {}).get("kernel_recovery"):
                found += [None] * gap["missing"]
            else:
                found += (output.get("text") or output["data"]["text/plain"]).splitlines()
        whole = made[transcript.cell_id]
        assert [a or b for a, b in zip(found, whole, strict=True)] == whole
        assert transcript.outputs.is_whole == (found == whole)
        for index in (0, -1) if whole else ():
            assert found[index] == whole[index] or len(whole[index]) > 2 * KiB


def test_one_endless_line_and_one_huge_message_keep_their_ends():
    for messages in ([stream("é" * 999)] * 999, [stream("é" * 10**6)]):
        (_, start), *notes, (_, end) = read(
            kept([stream("<"), *messages, stream(">")], cell_bytes=KiB * 99)
        )
        assert (start[0], end[-1], set(start[1:] + end[:-1])) == ("<", ">", {"é"})
        assert len(notes) == 1 and "of output is missing" in notes[0]


def test_oldest_cells_are_forgotten_last_of_all_and_counted():
    transcripts = Transcripts(kernel_bytes=50 * KiB)
    begin(transcripts, "running")
    for number in range(30):
        begin(transcripts, str(number))
        feed(transcripts, str(number), END)
    left = [each.cell_id for each in transcripts]
    assert left == ["running", *map(str, range(transcripts.forgotten, 30))]
    assert transcripts.forgotten and transcripts.size <= 50 * KiB


@given(st.lists(st.tuples(st.sampled_from(["run", "end", "save"]), st.integers(0, 5)), max_size=30))
def test_last_run_of_a_cell_is_kept_until_it_is_over_and_saved(steps):
    transcripts, runs, over, wanted = Transcripts(), [], set(), {}
    for step, number in steps:
        if step == "run":
            runs.append(str(len(runs)))
            wanted[number % 3] = begin(transcripts, runs[-1], f"c{number % 3}").msg_id
        elif step == "end" and runs:
            over.add(run := runs[number % len(runs)])
            feed(transcripts, run, END)
        elif runs:
            transcripts.saved([run := runs[number % len(runs)]], [])
            wanted = {cell: r for cell, r in wanted.items() if not (r == run and run in over)}
        assert {each.msg_id for each in transcripts} == set(wanted.values())
    for run in runs:
        feed(transcripts, run, END)
    transcripts.saved(runs, [])
    assert transcripts.size == 0


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(
                [
                    "text",
                    "name",
                    "data",
                    "state",
                    "msg_id",
                    "transient",
                    "display_id",
                    "payload",
                    "source",
                    "status",
                ]
            ),
            inner,
            max_size=3,
        )
    ),
    max_leaves=6,
)
KINDS = "stream display_data update_display_data error execute_reply execute_input comm_msg status"


@given(st.lists(st.tuples(st.sampled_from(KINDS.split()), JSON), max_size=6))
def test_any_content_leaves_what_follows_it_readable(messages):
    *_, last = as_in_a_file(kept([*messages, display("last")]))
    assert last["data"] == {"text/plain": "last"}
