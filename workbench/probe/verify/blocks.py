"""Finds the statements that a capture covers in the program's source, and makes a function of them."""

import ast
import copy
import functools
import linecache
import re
import types
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from workbench.probe.verify.errors import NotCompared

VARIABLES, RETURNED = "_workbench_variables", "the returned value"
_BEGINS, _ENDS = re.compile(r"graph|captur", re.IGNORECASE), re.compile(r"capture_end|end_capture")
# Contexts that the thread's own modes stand for, or that change no result.
_UNDERSTOOD = re.compile(
    r"grad|inference_mode|autocast|stream|device|nvtx|record_function|profil|ExitStack|warnings|raises|pool",
    re.IGNORECASE,
)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_LOOPS = (ast.For, ast.While)


@dataclass(frozen=True, eq=False)
class Block:
    """`code` takes a dict of the local variables, and returns what it has assigned to them and what it returns."""

    code: types.CodeType
    lines: range  # from the statement that begins the capture to the one that ends it
    local_names: frozenset[str]
    assigned: frozenset[str]
    loops: tuple[tuple[range, frozenset[str]], ...]  # each enclosing loop's lines, and the names that it assigns
    returns: bool
    has_other_context: bool  # it lies in a `with` whose settings have ended by the time of a replay


def block_at(code: types.CodeType, line: int, namespace: dict[str, object]) -> Block:
    """For a capture that begins at that line of a running frame."""
    return _block(code, line, "".join(linecache.getlines(code.co_filename, namespace)))


@functools.lru_cache(256)
def _block(code: types.CodeType, line: int, source: str) -> Block:
    try:
        path = list(_path_to(ast.parse(source), line))
    except (SyntaxError, ValueError):
        path = []
    if not path:
        raise NotCompared("its source is not at hand")
    scope = max((at for at, (node, _) in enumerate(path[:-1]) if isinstance(node, _FUNCTIONS)), default=-1)
    path = path[scope + 1 :]
    statements, last_line, outer = _covered(path)
    if any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Await) for node in _walk(statements)):
        raise NotCompared("the captured block yields")
    own = {*code.co_varnames, *code.co_cellvars, *code.co_freevars} if code.co_flags & 1 else set()  # CO_OPTIMIZED
    mentioned = {node.id for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Name)}
    assigned = _assigned(statements)
    outer += [item for node, _ in path[:-1] if isinstance(node, ast.With) for item in node.items]
    return Block(
        _compiled(statements, code, sorted(own & (mentioned | assigned)), sorted(assigned - own), assigned),
        range(path[-1][0].lineno, last_line + 1),
        frozenset(own & (mentioned | assigned)),
        frozenset(assigned),
        tuple((_lines(node), frozenset(_assigned([node]))) for node, _ in path if isinstance(node, _LOOPS)),
        any(isinstance(node, ast.Return) for node in _walk(statements)),
        any(not _UNDERSTOOD.search(ast.unparse(item.context_expr)) for item in outer),
    )


def _path_to(node: ast.AST, line: int) -> Iterator[tuple[ast.stmt, list[ast.stmt]]]:
    """The statements that hold the line, from the outside in, each with those that follow it."""
    for _, children in ast.iter_fields(node):
        for at, child in enumerate(children if isinstance(children, list) else ()):
            if isinstance(child, ast.stmt) and line in _lines(child):
                yield child, children[at + 1 :]
                yield from () if line == child.lineno else _path_to(child, line)
                return
            if isinstance(child, ast.ExceptHandler | ast.match_case):
                yield from _path_to(child, line)


def _covered(path: list[tuple[ast.stmt, list[ast.stmt]]]) -> tuple[list[ast.stmt], int, list[ast.withitem]]:
    """The statements, the last line that can end the capture, and contexts that were entered just before it."""
    first, following = path[-1]
    if isinstance(first, ast.With):
        texts = [ast.unparse(item.context_expr) for item in first.items]
        at = next((at for at, text in enumerate(texts) if _BEGINS.search(text)), len(texts) - 1)
        inner = first.items[at + 1 :]
        body = [ast.copy_location(ast.With(inner, first.body), first)] if inner else first.body
        return list(body), _lines(first)[-1], first.items[:at]
    for at, statement in enumerate(following if isinstance(first, ast.Expr | ast.Assign) else ()):
        if isinstance(statement, ast.Try) and _ENDS.search(ast.unparse(ast.Module(statement.finalbody, []))):
            return [*following[:at], *statement.body], _lines(statement)[-1], []
        if _ENDS.search(ast.unparse(statement)):
            if isinstance(statement, ast.Expr | ast.Assign | ast.AnnAssign | ast.Return):
                return following[:at], _lines(statement)[-1], []
            break
    if "enter_context" in ast.unparse(first) and len(path) > 1 and isinstance(stack := path[-2][0], ast.With):
        return following, _lines(stack)[-1], []
    raise NotCompared("its capture does not begin and end in one block of statements")


def _compiled(
    statements: list[ast.stmt], code: types.CodeType, local: list[str], shared: list[str], assigned: set[str]
) -> types.CodeType:
    """With the program's own file and lines. A `finally` hands out the variables, however it ends."""
    source = [f"def {code.co_name if code.co_name.isidentifier() else 'module'}({VARIABLES}):"]
    source += [f"    global {name}" for name in shared]
    source += [f"    if {name!r} in {VARIABLES}: {name} = {VARIABLES}[{name!r}]" for name in local]
    source += ["    try: pass", "    finally:", "        pass"]
    for name in sorted(assigned.intersection(local)):
        source += [f"        try: {VARIABLES}[{name!r}] = {name}", "        except NameError: pass"]
    tree = ast.parse("\n".join(source))
    line = statements[0].lineno if statements else code.co_firstlineno
    for node in ast.walk(tree):
        if hasattr(node, "lineno"):
            node.lineno = node.end_lineno = line  # type: ignore[attr-defined]
            node.col_offset = node.end_col_offset = 0  # type: ignore[attr-defined]
    own = [each for each in copy.deepcopy(statements) if not isinstance(each, ast.Global | ast.Nonlocal)]
    tree.body[0].body[-1].body[:0] = own  # type: ignore[attr-defined]
    try:
        module = compile(tree, code.co_filename, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise NotCompared(f"the captured block cannot run by itself: {error.msg}") from None
    return next(constant for constant in module.co_consts if isinstance(constant, types.CodeType))


def _lines(node: ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _walk(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """Within one scope."""
    for node in nodes:
        yield node
        if isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
            yield from (inner.target for inner in ast.walk(node) if isinstance(inner, ast.NamedExpr))
        elif not isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            yield from _walk(list(ast.iter_child_nodes(node)))


def _assigned(statements: Sequence[ast.AST]) -> set[str]:
    names = set()
    for node in _walk(statements):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
    return names
