"""Clients that other extensions get from a kernel's manager, and use inside the server."""

import functools

import pytest
from scenes import GROW

from tests.support.client import eventually
from tests.support.inside import INSIDE, run_inside

ABORT = "import os; os.abort()"


@pytest.fixture
def shared_config():
    return INSIDE + "c.KernelRecovery.memory_limit = '400M'"


@pytest.fixture
def inside(kernel):
    kernel.until(phase="running")
    return functools.partial(run_inside, kernel)


@pytest.mark.parametrize(
    "make",
    [
        "client = manager.client(); go = lambda code: run(client, code)",
        "client = manager.client_factory(parent=manager); client.load_connection_info(manager.get_connection_info()); go = lambda code: run(client, code)",
        "manager.client_class = 'jupyter_client.AsyncKernelClient'; client = manager.client(); go = lambda code: run(client, code)",
        "client = manager.blocking_client(); go = lambda code: in_thread(run_blocking, client, code)",
    ],
    ids=["client", "client_factory", "client_class", "blocking_client"],
)
def test_it_gets_the_answer_the_notice_and_the_restore(inside, kernel, make):
    _, died, after, again = inside(f"""
        {make}
        await in_thread(client.start_channels)
        answers = [await go("x = 41")]
        await manager.supervisor.until(lambda view: view.is_saved)
        answers += [await go(code) for code in ({ABORT!r}, "x + 1", "x")]
        client.stop_channels()
        return answers""")
    assert (died[0], kernel.incident()["summary"] in died[1]) == ("KernelDied", True)
    assert after[0] == "ok" and "1 variable is back" in after[1] and after[1].endswith("42")
    assert again == ["ok", "41"]


def test_it_gets_the_guards_words(inside, kernel, linux):
    stopped, after = inside(f"""
        client = manager.client()
        await run(client, "big, x = [], 41")
        return [await run(client, code) for code in ({GROW!r}, "del big; x + 1")]""")
    assert stopped[0] == "MemoryError" and "400 MiB" in stopped[1]
    assert (after[0], after[1][-2:], kernel.incidents()) == ("ok", "42", [])


@pytest.mark.parametrize(
    "make",
    [
        "client = manager.blocking_client(); go = run_blocking",
        "client = manager.client(); go = run_sync(run)",
    ],
    ids=["blocking", "run_sync"],
)
def test_one_that_blocks_the_servers_loop_works_as_on_stock(inside, make):
    answers = inside(f"""
        {make}
        client.start_channels()
        await asyncio.sleep(0)
        answers = [go(client, code) for code in ("print('first')", "6 * 7")]
        client.stop_channels()
        return answers""")
    assert answers == [["ok", "first\n"], ["ok", "42"]]


@pytest.mark.parametrize("blocking", [False, True])
def test_is_alive_says_false_once_to_one_that_has_not_read_of_a_death(inside, blocking):
    """The blocking one sends on the server's loop, and so bypasses the relay."""
    name, words, polls = inside(f"""
        client, idle = manager.blocking_client() if {blocking} else manager.client(), manager.client()
        call = in_thread if {blocking} else lambda work: work()
        client.start_channels()
        await call(client.wait_for_ready)
        client.execute({ABORT!r})
        while (reply := await call(client.get_shell_msg))["msg_type"] != "execute_reply": pass
        while (shown := await call(client.get_iopub_msg))["msg_type"] != "error": pass
        await manager.supervisor.settled()
        polls = [await idle.is_alive(), await idle.is_alive(), await call(client.is_alive)]
        client.stop_channels()
        return reply["content"]["ename"], shown["content"]["evalue"], polls""")
    assert (name, "SIGABRT" in words, "was stopped" in words) == ("KernelDied", True, True)
    assert polls == [False, True, True]


def test_output_waits_whole_and_in_order_for_one_that_reads_only_replies_at_first(inside):
    statuses, shown = inside("""
        client = manager.client()
        client.start_channels()
        sent = [client.execute(f"print({number})") for number in range(300)]
        replies = [await client.get_shell_msg(timeout=50) for _ in sent]
        assert [reply["parent_header"]["msg_id"] for reply in replies] == sent
        note = hook(shown := [])
        while "".join(shown[-2:]).split("\\n")[-2:] != ["299", ""]:
            note(await client.get_iopub_msg(timeout=50))
        client.stop_channels()
        return [reply["content"]["status"] for reply in replies], "".join(shown)""")
    assert (statuses, shown.split()) == (["ok"] * 300, [str(number) for number in range(300)])


def test_a_prompt_is_answered_and_another_client_takes_nothing_over(inside):
    """On stock, two of one manager's clients have one identity, and the second gets all replies."""
    assert inside("""
        first, second = manager.client(), manager.client()
        await run(first, "1")
        second.session.session = "another"
        await run(second, "2")
        return await run(first, "input()", stdin_hook=lambda _: first.input("é"))""") == [
        "ok",
        "'é'",
    ]


def test_what_is_sent_just_before_a_stop_runs_and_nothing_is_left_open(inside, client, linux):
    before = inside("return psutil.Process().num_fds()")
    inside("""
        for number in range(20):
            client = manager.client()
            client.start_channels(hb=False)
            client.execute(f"globals().setdefault('seen', []).append({number})")
            if number % 2:
                client.stop_channels()""")
    eventually(lambda: client.run("len(globals().get('seen', ()))").text == "20", "all the cells")
    count = "gc.collect(); return psutil.Process().num_fds()"
    # A few are those of the context that all clients share.
    eventually(lambda: inside(count) < before + 15, "the sockets to close")


def test_one_that_is_pointed_at_another_kernel_reaches_that_one(inside, server):
    other = server.api.start_kernel()
    pid = other.until(phase="running")["pid"]
    assert inside(f"""
        client = manager.client_factory(parent=manager)
        client.load_connection_info(manager.parent.get_connection_info({other.id!r}))
        await client.wait_for_ready()
        answer = await run(client, "import os; os.getpid()")
        client.stop_channels()
        return answer""") == ["ok", str(pid)]
