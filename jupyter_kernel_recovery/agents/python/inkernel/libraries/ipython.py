"""IPython and ipykernel. `session.history` has `In` and `Out`."""

from __future__ import annotations

import random
import sys
from typing import Any

from ..mentions import is_users
from .contract import Library, Reducer, Save
from .setting import Partly, Setting, options

#: They hold this process's ports and its key.
_OF_THE_PROCESS = ("App", "Application", "Session", "Kernel")
_PLAIN = (type(None), bool, int, float, str, list, tuple, set, dict)
_RELOADING = ("enabled", "check_all", "autoload_obj", "modules", "skip_modules", "hide_errors")
_TRANSFORMERS = ("input_transformers_cleanup", "input_transformers_post", "ast_transformers")
_GIVEN_PRINTERS = ("IPython.lib.pretty", "IPython.core.formatters")
_PRINTERS = ("type_printers", "deferred_printers")


def _is_users(value: Any) -> bool:
    return is_users(getattr(getattr(value, "__func__", value), "__module__", None))


def settle_tip() -> None:
    """IPython 9 draws one by `random` for each kernel_info, which clients send after a restore."""
    module: Any = sys.modules["IPython.core.interactiveshell"]
    if hasattr(module, "pick_tip"):
        state, tip = random.getstate(), module.pick_tip()
        random.setstate(state)
        module.pick_tip = lambda: tip


def _read_config(ipython: Any) -> dict[str, dict[str, Any]]:
    """It reaches what is made later, as `%config InlineBackend…` does before the first plot."""
    return {
        section: {name: value for name, value in values.items() if type(value) in _PLAIN}
        for section, values in ipython.get_ipython().config.items()
        if isinstance(values, dict) and values and not section.endswith(_OF_THE_PROCESS)
    }


def _write_config(ipython: Any, config: dict[str, dict[str, Any]]) -> None:
    for section, values in config.items():
        ipython.get_ipython().config[section].update(values)


def _read_extensions(ipython: Any) -> list[str]:
    loaded = ipython.get_ipython().extension_manager.loaded
    in_order = [name for name in sys.modules.copy() if name in loaded]
    return [*sorted(loaded - set(in_order)), *in_order]


def _write_extensions(ipython: Any, names: list[str]) -> dict[str, str]:
    lost = {}
    for name in names:
        try:
            ipython.get_ipython().extension_manager.load_extension(name)
        except Exception as error:
            lost[f"%load_ext {name}"] = f"it could not be loaded: {error}"
    return lost


def autoreload(shell: Any) -> Any:
    """Its reloader, if the extension is loaded."""
    return getattr(dict.get(shell.magics_manager.registry, "AutoreloadMagics"), "_reloader", None)


def _read_autoreload(ipython: Any) -> dict[str, Any] | None:
    reloader = autoreload(ipython.get_ipython())
    names = (name for name in _RELOADING if hasattr(reloader, name))
    return {name: getattr(reloader, name) for name in names} if reloader else None


def _write_autoreload(ipython: Any, state: dict[str, Any]) -> None:
    reloader = autoreload(ipython.get_ipython())
    # It has to see the files now, or it would miss an edit before the next cell.
    reloader.check(check_all=True, do_reload=False)
    vars(reloader).update(state)


def _configurables(shell: Any) -> dict[str, Any]:
    every = (*shell.configurables, *shell.display_formatter.formatters.values())
    named = {type(each).__name__: each for each in every}
    return {name: each for name, each in named.items() if not name.endswith(_OF_THE_PROCESS)}


def _read_traits(ipython: Any) -> dict[str, Any]:
    shell = ipython.get_ipython()
    values = {
        f"{owner}.{name}": getattr(each, name)
        for owner, each in _configurables(shell).items()
        for name in each.trait_names(config=True)
        if not name.endswith(("_printers", "_transformers", "_magics", "_file", "_dir"))
    }
    plain = {name: value for name, value in values.items() if type(value) in _PLAIN}
    modes = {"xmode": shell.InteractiveTB.mode, "pdb": shell.call_pdb, "pushd": shell.dir_stack}
    return {**plain, **modes, "gui": shell.active_eventloop}


def _write_trait(ipython: Any, key: str, value: Any) -> None:
    shell = ipython.get_ipython()
    if key == "xmode":
        shell.InteractiveTB.set_mode(value)
    elif key == "pdb":
        shell.call_pdb = value
    elif key == "pushd":
        shell.dir_stack[:] = value
    elif key == "gui":
        shell.enable_gui(value)
    else:
        owner, name = key.split(".")
        setattr(_configurables(shell)[owner], name, value)


def _read_magics(ipython: Any) -> Any:
    shell = ipython.get_ipython()
    own = {
        kind: {
            name: magic
            for name, magic in magics.items()
            if _is_users(magic) or type(magic).__name__ == "MagicAlias"
        }
        for kind, magics in shell.magics_manager.magics.items()
    }
    logs = {"%logstart": "the log is not opened again"} if shell.logger.log_active else {}
    return Partly((own, dict(shell.alias_manager.aliases)), logs)


def _write_magics(ipython: Any, state: Any) -> None:
    shell, (own, aliases) = ipython.get_ipython(), state
    for kind, magics in own.items():
        shell.magics_manager.magics[kind].update(magics)
    for name, command in aliases.items() - set(shell.alias_manager.aliases):
        shell.alias_manager.soft_define_alias(name, command)


def _formatters(shell: Any) -> dict[str, Any]:
    display = shell.display_formatter
    special = {"bundle": display.mimebundle_formatter, "own": display.ipython_display_formatter}
    return {**display.formatters, **special}


def _added(printers: dict[Any, Any]) -> dict[Any, Any]:
    return {
        kind: printer
        for kind, printer in printers.items()
        if getattr(printer, "__module__", None) not in _GIVEN_PRINTERS
    }


def _read_formatters(ipython: Any) -> dict[str, Any]:
    return {
        mime: each if _is_users(each) else [_added(getattr(each, name)) for name in _PRINTERS]
        for mime, each in _formatters(ipython.get_ipython()).items()
    }


def _write_formatters(ipython: Any, state: dict[str, Any]) -> dict[str, str]:
    shell, lost = ipython.get_ipython(), {}
    formatters = _formatters(shell)
    for mime, saved in state.items():
        if not isinstance(saved, list):
            shell.display_formatter.formatters[mime] = saved
        elif mime not in formatters:
            lost[f"the formatter for {mime}"] = "a library had added it"
        else:
            for name, added in zip(_PRINTERS, saved):
                printers = getattr(formatters[mime], name)
                for kind in _added(printers).keys() - added.keys():
                    del printers[kind]
                printers.update(added)
    return lost


def _hook_lists(shell: Any) -> dict[str, list[Any]]:
    lists = {name: getattr(shell, name) for name in _TRANSFORMERS}
    return {**shell.events.callbacks, **lists}


def _read_hooks(ipython: Any) -> Any:
    shell = ipython.get_ipython()
    lists = {name: list(filter(_is_users, hooks)) for name, hooks in _hook_lists(shell).items()}
    patches = {name: v for name, v in vars(shell).items() if callable(v) and _is_users(v)}
    handler = None
    if shell.custom_exceptions:
        # IPython wraps the handler, and the wrapper calls it by its closure.
        handler = (shell.custom_exceptions, shell.CustomTB)
    return lists, patches, handler


def _write_hooks(ipython: Any, state: Any) -> None:
    shell, (lists, patches, handler) = ipython.get_ipython(), state
    for name, hooks in _hook_lists(shell).items():
        hooks[:] = [hook for hook in hooks if not _is_users(hook)] + lists.get(name, [])
    vars(shell).update(patches)
    if handler:
        shell.custom_exceptions, shell.CustomTB = handler


def _write_futures(ipython: Any, flags: int) -> None:
    ipython.get_ipython().compile.flags = flags


class IPython(Library):
    modules = ("IPython", "ipykernel")
    singletons = ("sys.__stdout__", "sys.__stderr__")
    harmless = ("IPython.*", "matplotlib_inline.*")
    settings = (
        Setting("IPython's config", "IPython", _read_config, _write_config, (), True, True),
        Setting("IPython extensions", "IPython", _read_extensions, _write_extensions, (), True),
        Setting("%autoreload", "IPython", _read_autoreload, _write_autoreload),
        options("IPython options", "IPython", _read_traits, _write_trait, (), drifts=True),
        Setting("magics", "IPython", _read_magics, _write_magics),
        Setting("formatters", "IPython", _read_formatters, _write_formatters, drifts=True),
        Setting("IPython hooks", "IPython", _read_hooks, _write_hooks),
        Setting(
            "future imports",
            "IPython",
            lambda ipython: ipython.get_ipython().compile.flags,
            _write_futures,
        ),
    )

    def reducer(self, save: Save) -> Reducer | None:
        stream = getattr(sys.modules.get("ipykernel.iostream"), "OutStream", None)
        return _Streams(stream) if stream else None


class _Streams(Reducer):
    reopens = True

    def __init__(self, stream: type) -> None:
        self.types = (stream,)

    def reduce(self, value: Any, *, may_share: bool) -> tuple[Any, bool]:
        return (getattr, (sys, value.name)), False
