"""An offer that is restored into a kernel with work of its own."""

from scenes import check, lost, survive

DEFINITIONS = """import enum, numpy as np
class C(enum.Enum): RED = 1
cfg = {"rate": %d}
"""


def test_old_and_new_are_never_mixed_in_silence(serve):
    kernel = serve(settings={"auto_restart": False}).api.start_kernel()
    client = kernel.connect()
    survive(client, DEFINITIONS % 1 + "colour = C.RED; alias = cfg; free = np.arange(3)")
    kernel.action("restart")
    check(client, DEFINITIONS % 2 + "mine = (C, cfg)")
    variables = kernel.restore()
    reasons = lost(variables)
    assert (variables["restored"], list(reasons)) == (
        ["enum", "np", "free"],
        ["C", "cfg", "colour", "alias"],
    )
    assert ("`C`" in reasons["colour"], "`cfg`" in reasons["alias"]) == (True, True)
    check(
        client,
        "mine[0] is C and mine[1] is cfg and cfg == {'rate': 2}",
        "free.sum() == 3 and not {'colour', 'alias'} & set(dir())",
    )
