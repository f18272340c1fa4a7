"""One line of a benchmark's table."""


def row(what: str, ours: float, theirs: float, unit: str, *, least: float | None = None, most: float = 0) -> bool:
    """With `least`, even 0, the ratio is how many times faster we are. Otherwise it is our time over theirs."""
    value = ours / theirs if least is None else theirs / ours
    met = value >= (least or 0) and (not most or value <= most)
    target = f">= {least}" if least else f"<= {most}" if most else ""
    verdict = ("met" if met else "MISSED") if target else ""
    print(f"{what:<62}{value:7.2f}x {target:<8}{verdict:<8}{ours:.2f} {unit} against {theirs:.2f} {unit}", flush=True)
    return met
