"""Advice that follows from a process's last words, however it then ended."""

import re

from ..evidence import Evidence
from .wording import USE_LESS_MEMORY

ALLOCATION_FAILED = (
    r"std::bad_alloc|memory allocation of \d+ bytes failed|[Cc]annot allocate (memory|vector)"
    r"|Memory allocation (still )?failed|heap out of memory|JavaScript out of memory"
    r"|insufficient memory for the Java|Could not reserve enough space|\bMemoryError"
    r"|(?i:(could not|unable to|failed to) allocate|out of memory)"
)
_REINSTALL = (
    "Reinstall it and the packages that use it from one source (all pip or all conda), best in a "
    "fresh environment"
)
_LIBRARY = re.compile(r"[\w+.-]{1,80}\.(so(\.\d+)*|dll|dylib)\b")

#: The first that fits wins. `{0}` is the pattern's first group, and `{library}` a file it names.
_REMEDIES = (
    (
        r"OMP: Error #15",
        "Two OpenMP runtimes were loaded at once, usually by libraries from different sources. "
        "Reinstall those libraries from one source (all pip or all conda) in a fresh environment.",
    ),
    (
        r"there is no package called \W+IRkernel",
        "That R has no IRkernel. Install it in that R: "
        '`install.packages("IRkernel"); IRkernel::installspec()`',
    ),
    (
        r"there is no package called \W+([\w.]{1,80})",
        'That R lacks a package. Install it in that R: `install.packages("{0}")`',
    ),
    (
        r"(?i)qt\.qpa\.|Qt platform plugin|(cannot|could not|can't) (open|connect to) "
        r"(X server|(the )?display)|X connection to .* broken|bad X server connection"
        r"|No available video device",
        "It tried to open a window, and has no display or no library for one. Show the result in "
        "the notebook instead, or install the library's headless build. For Qt, setting "
        "`QT_QPA_PLATFORM=offscreen` first also helps.",
    ),
    (
        r"No module named 'encodings'",
        "That Python cannot find its own standard library. Unset or correct PYTHONHOME, in the "
        "kernelspec or where the server is started.",
    ),
    (
        r"compiled to use (\w{1,20}) instructions",
        "A library was built for a processor with {0}, which this one lacks. Install a build "
        "that is made for this machine, such as conda-forge's.",
    ),
    (
        r"(?i)symbol lookup error|undefined symbol|cannot open shared object|DLL load failed"
        r"|(could not|cannot|unable to|failed to) load (dynamic |shared |any of )?"
        r"(library|object|symbol|\S*lib\S+|\S+\.(so|dll))|could not locate \S+\.dll"
        r"|error while loading shared lib|Library not loaded|Symbol not found|static TLS block"
        r"|version `?'?(GLIBC|CXXABI)\S* not found|Inconsistency detected by ld\.so",
        "The installation is at fault, not your code: {library} is missing, or is not the version "
        f"that is needed. {_REINSTALL}, and check that LD_LIBRARY_PATH points to no other copy.",
    ),
    (
        r"(?i)binary incompatib|compiled against (API|ABI|version)|compiled using NumPy"
        r"|File already exists in database|was built against|version mismatch",
        f"Two installed libraries do not match. {_REINSTALL.replace('it and', 'them and')}.",
    ),
    (
        r"(?i)(CUDA|CUBLAS|CUDNN)\S*.{0,40}(out.of.memory|alloc.failed)",
        "The GPU's memory ran out. Use smaller batches, or shut down other kernels that use it.",
    ),
    (ALLOCATION_FAILED, f"It asked for more memory than it could get. {USE_LESS_MEMORY}"),
    (
        r"No space left on device|Disk quota exceeded",
        "A disk is full, or your quota on it is used up. Free some space there.",
    ),
    (
        r"free\(\): |double free|malloc\(\): |malloc_consolidate|munmap_chunk|realloc\(\): "
        r"|corrupted (size|double-linked)|pointer being freed|(stack smashing|overflow) detected",
        "Compiled code damaged the kernel's memory, perhaps earlier than this line. Look for an "
        "index out of bounds, check the sizes and types that it was given, and update the library.",
    ),
)


def remedy(evidence: Evidence) -> str | None:
    """The lines that are quoted count first."""
    for words in ("\n".join(evidence.said.lines), evidence.said.context):
        for pattern, advice in _REMEDIES:
            if match := re.search(pattern, words):
                line = words[words.rfind("\n", 0, match.start()) + 1 :].partition("\n")[0]
                named = _LIBRARY.search(line)
                library = f"`{named[0]}`" if named else "a compiled library"
                return advice.format(*match.groups(), library=library)
    return None
