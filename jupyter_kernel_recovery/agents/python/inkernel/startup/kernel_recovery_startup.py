# IPython runs this file, as PYTHONSTARTUP, in the user's namespace. So it has no docstring, which
# would become the user's __doc__, and it removes the one name that it makes. Where IPython
# skips it, the server has it run late, in a namespace of its own.
def _kernel_recovery_startup(here):  # type: ignore[no-untyped-def]
    import os
    import sys

    name, is_late = "_jupyter_kernel_recovery", "_kernel_recovery_is_late" in globals()
    if is_late and name in sys.modules:
        return
    theirs = os.environ.pop("JUPYTER_KERNEL_RECOVERY_STARTUP", "")
    # A wrapper may have set its own.
    if not is_late or os.environ.get("PYTHONSTARTUP") == here:
        os.environ.pop("PYTHONSTARTUP", None)
        if theirs:
            os.environ["PYTHONSTARTUP"] = theirs

    path = sys.path[:]
    try:
        # A file in the notebook's folder must not stand in for a module that we import.
        sys.path[:] = [entry for entry in path if os.path.abspath(entry) != os.getcwd()]
        from importlib import import_module, util

        package = os.path.dirname(os.path.dirname(here))
        spec = util.spec_from_file_location(name, os.path.join(package, "__init__.py"))
        sys.modules[name] = util.module_from_spec(spec)  # type: ignore[arg-type]
        import_module(f"{name}.agent").install(globals()["get_ipython"]())
    except Exception as error:
        words = f"jupyter-kernel-recovery: this kernel runs without its in-kernel part: {error!r}\n"
        os.write(sys.stderr.fileno(), words.encode(errors="replace"))
    finally:
        sys.path[:] = path

    if theirs and not is_late and "get_ipython" in globals():
        # As IPython would have run it. It takes back `__file__` and sys.argv afterwards.
        sys.path[:] = [entry for entry in path if entry != os.path.dirname(here)]
        shell = globals()["get_ipython"]()
        folders = (".", shell.ipython_dir)
        places = (os.path.join(folder, os.path.expanduser(theirs)) for folder in folders)
        if file := next(map(os.path.abspath, filter(os.path.isfile, places)), None):
            globals()["__file__"], sys.argv[0] = theirs, file
            if file.endswith((".ipy", ".ipynb")):
                shell.safe_execfile_ipy(file)
            else:
                shell.safe_execfile(file, globals())


try:
    _kernel_recovery_startup(__file__)  # type: ignore[no-untyped-call]
finally:
    del _kernel_recovery_startup
