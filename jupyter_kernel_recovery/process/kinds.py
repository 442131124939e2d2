"""Which kind of process a launch has made. It is asked again once the kernel has answered."""

from .local import LocalProcess
from .managed import Launch, ManagedProcess
from .provisioned import ProvisionedProcess
from .ssh import SshProcess

#: The first that fits wins.
KINDS: tuple[type[ManagedProcess], ...] = (SshProcess, LocalProcess, ProvisionedProcess)


def kind_of(launch: Launch) -> type[ManagedProcess]:
    return next(kind for kind in KINDS if kind.fits(launch))
