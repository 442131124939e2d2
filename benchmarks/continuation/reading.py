"""Which names cells read, directly or through the notebook's own functions and classes."""

import ast
import re
from collections.abc import Iterator, Sequence

from IPython.core.inputtransformer2 import TransformerManager

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
#: Their string arguments are code.
_EVALUATORS = ("run_line_magic", "run_cell_magic", "eval", "exec")


def inherited_reads(earlier: Sequence[str], later: Sequence[str]) -> set[str]:
    """The names that the later cells read before binding them anew."""
    code_reads: dict[str, set[str]] = {}
    for statement in _statements(earlier):
        _define(statement, code_reads)
    inherited, rebound = set[str](), set[str]()
    for statement in _statements(later):
        reads = _reads_at_once(statement) if isinstance(statement, _DEFINITIONS) else None
        inherited |= _reach(_reads(statement) if reads is None else reads, code_reads) - rebound
        rebound |= _binds(statement)
        _define(statement, code_reads)
    return inherited


def touched(cells: Sequence[str]) -> set[str]:
    """The names that the cells may have bound or changed."""
    return {name for each in _statements(cells) for name in _reads(each) | _binds(each)}


def _statements(cells: Sequence[str]) -> Iterator[ast.stmt]:
    for cell in cells:
        try:
            yield from ast.parse(TransformerManager().transform_cell(cell)).body
        except SyntaxError:
            continue


def _define(statement: ast.stmt, code_reads: dict[str, set[str]]) -> None:
    """Notes what a call of, or on, each name that the statement binds could read."""
    reads = _reads(statement)
    is_code = any(isinstance(node, (*_DEFINITIONS, ast.Lambda)) for node in ast.walk(statement))
    # An instance or a wrapper leads to the code that it was made from.
    leads_to = reads if is_code else _reach(reads & code_reads.keys(), code_reads)
    for name in _binds(statement):
        if leads_to:
            code_reads[name] = leads_to
        else:
            code_reads.pop(name, None)


def _reach(names: set[str], code_reads: dict[str, set[str]]) -> set[str]:
    reached, waiting = set(names), list(names)
    while waiting:
        new = code_reads.get(waiting.pop(), set()) - reached
        reached |= new
        waiting += new
    return reached


def _reads_at_once(node: ast.AST) -> set[str]:
    """What a definition reads as it is made: a function's body waits for a call."""
    if isinstance(node, ast.ClassDef):
        parts = [*node.decorator_list, *node.bases, *node.keywords, *node.body]
        return set().union(*map(_reads_at_once, parts))
    if isinstance(node, _DEFINITIONS):
        return set().union(*map(_reads, [*node.decorator_list, node.args]))
    return _reads(node)


def _reads(node: ast.AST) -> set[str]:
    names = set().union(*map(_reads, ast.iter_child_nodes(node)))
    match node:
        case ast.Name(name, ast.Load() | ast.Del()) | ast.AugAssign(ast.Name(name)):
            names.add(name)
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
            names -= {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        case ast.Call(ast.Name(called) | ast.Attribute(_, called)) if called in _EVALUATORS:
            texts = [each.value for each in node.args if isinstance(each, ast.Constant)]
            names.update(re.findall(r"\w+", " ".join(map(str, texts))))
    return names


def _binds(statement: ast.stmt) -> set[str]:
    """Only what it is sure to bind."""
    match statement:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return {name}
        case ast.Import(names) | ast.ImportFrom(_, names):
            return {alias.asname or alias.name.partition(".")[0] for alias in names}
        case ast.Assign(targets):
            nodes = (node for target in targets for node in ast.walk(target))
            return {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        case ast.AnnAssign(ast.Name(name), _, value) if value:
            return {name}
    return set()
