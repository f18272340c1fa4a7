"""Which host reads count as reads of constants, on random programs whose values are also worked out in Python."""

import operator

from hypothesis import given
from hypothesis import strategies as st

from workbench.graphs.planning.constants import READ, Constants
from workbench.records.plan import Buffer, Op, Trace, Value

KINDS = ["full", "add", "sub", "add_", "rand", "read", "read"]
programs = st.lists(st.tuples(st.sampled_from(KINDS), st.integers(0, 6), st.integers(0, 6)), max_size=16)


def run(program, argument):
    """Its trace, and what each read gave. Buffer 0 is the argument, which also seeds the draws."""
    trace, held, numbers = Trace(buffers=[Buffer(8, "input", "x")]), [argument], {}
    for at, (kind, *picked) in enumerate(program):
        first, second = (Value(len(held) - 1 - each % len(held), (), (), 0, "int64", 8) for each in picked)
        op = Op(f"aten.{kind}.default", inputs=[first, second] * (kind in ("add", "sub", "add_")))
        if kind == "read":
            op, numbers[at] = Op(READ, inputs=[first]), held[first.buffer]
        elif kind == "add_":
            op.writes = op.outputs = [first]
            held[first.buffer] += held[second.buffer]
        else:
            op.outputs = [Value(len(held), (), (), 0, "int64", 8)]
            op.arguments, op.traits = {"value": picked[0]}, ("nondeterministic_seeded",) * (kind == "rand")
            made = {"full": picked[0], "rand": argument + at}.get(kind)
            held.append(getattr(operator, kind)(held[first.buffer], held[second.buffer]) if made is None else made)
            trace.buffers.append(Buffer(8, "operator", born=at))
        trace.ops.append(op)
    return trace, numbers


def answers(constants, trace):
    """What a capture of it would be given."""
    growing, found = Trace(buffers=trace.buffers), {}
    derivation = constants.derivation(growing)
    for at, op in enumerate(trace.ops):
        if op.name == READ and (number := derivation.number(op)) is not None:
            found[at] = number
        growing.ops.append(op)
    return found


@given(programs, programs)
def test_a_capture_is_given_only_what_it_would_read_for_any_argument_and_on_any_path(eager, other):
    constants, (recorded, read) = Constants(), run(eager, 100)
    constants.learn(recorded, read)
    for program in (eager, other + eager, eager + other):
        trace, numbers = run(program, 1000)
        assert answers(constants, trace).items() <= numbers.items()
    assert list(answers(constants, recorded)) == [at for at in read if "constant" in recorded.ops[at].traits]


def test_a_read_that_gives_two_numbers_is_no_constant():
    constants, program = Constants(), [("full", 3, 0), ("read", 0, 0)]
    for number, known in ((3, {1: 3}), (4, {}), (3, {})):
        constants.learn(trace := run(program, 0)[0], {1: number})
        assert answers(constants, trace) == known
