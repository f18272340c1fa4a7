"""Steps with known verdicts, as one experiment: `name` picks a function of one of the modules beside this."""


def build(name: str = "atomics"):
    from tests.gpu.cases import broken, doubtful, sound, undecided

    return (vars(sound) | vars(broken) | vars(undecided) | vars(doubtful))[name]()
