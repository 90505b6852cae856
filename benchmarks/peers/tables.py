"""The results as Markdown and as a plot."""

import subprocess
from functools import partial
from statistics import median

STORES = {
    "chunkwell": "Chunkwell",
    "lmdb": "LMDB",
    "datasets": "HF datasets",
    "h5py": "h5py",
    "blosc": "HDF5 + blosc",
    "lance": "Lance",
    "litdata": "LitData",
    "webdataset": "WebDataset",
    "deeplake": "Deep Lake",
    "tonic": "tonic",
}
# Photos and random bytes do not compress, so plain h5py is HDF5's best showing there.
ONLY_FOR = {"tonic": ["events"], "blosc": ["events", "json"]}
PACKAGES = {"lance": "pylance", "blosc": "hdf5plugin"}
MEASURES = {
    "ingest": "ingest, µs a row",
    "size": "size, MB",
    "open": "open to first row, µs",
    "row": "one row, µs",
    "batch": "random batch, µs",
    "scan": "scan, µs a row",
    "shuffle": "shuffled epoch, µs a row",
    "cold": "cold epoch, µs a row",
    "memory": "peak private MB",
    "s3": "S3 epoch, µs a row",
}
TIE = 1.1


def versions(python_of, stores):
    found = []
    for store in stores:
        package = PACKAGES.get(store, store)
        code = f"import importlib.metadata as m; print(m.version({package!r}))"
        version = subprocess.check_output([python_of(store), "-c", code], text=True).strip()
        found.append(f"{STORES[store]} {version}")
    return ", ".join(found)


def entered(work, stores):
    return [store for store in stores if work in ONLY_FOR.get(store, [work])]


def header(work, stores):
    names = [work, "Ours / best peer's", *(STORES[store] for store in entered(work, stores))]
    return f"\n| {' | '.join(names)} |\n{'|---' * len(names)}|"


def by_round(top, bottom):
    """Ratios within each round, since the machine's speed can change from one to the next."""
    return [a / b for a, b in zip(top, bottom, strict=False)]


def cost(ours, theirs):
    """The worse for us of the median ratio and the ratio of the medians, which drift can part."""
    return max(median(by_round(ours, theirs)), median(ours) / median(theirs))


def row(work, measure, values, stores):
    scale, ours = 1e-6 if measure in ("size", "memory") else 1e6, values["chunkwell"]
    peers = [theirs for store, theirs in values.items() if store != "chunkwell"]
    if measure != "memory":  # A peer with fewer rounds was far slower than another peer.
        peers = [theirs for theirs in peers if len(theirs) == max(map(len, peers))]
    best = max(peers, key=partial(cost, ours), default=ours)
    ratio, ratios = cost(ours, best), by_round(ours, best)
    verdict = "loss" if ratio > TIE else "tie" if ratio > 1 / TIE else "**lead**"
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
    cells = [MEASURES[measure], f"{verdict} {ratio:.2f}{spread}"]
    for store in entered(work, stores):
        figure = float(f"{median(values[store]) * scale:.3g}") if store in values else None
        cells.append("" if figure is None else f"{figure:,.10g}")
    return f"| {' | '.join(cells)} |"


def plot(results, path):
    import matplotlib

    matplotlib.use("svg")
    matplotlib.rcParams.update({"svg.fonttype": "none", "font.size": 9})
    from matplotlib import pyplot

    works = list(results)
    figure, panels = pyplot.subplots(
        1, len(works), figsize=(11, 4), sharex=True, sharey=True, layout="constrained"
    )
    for work, panel in zip(works, panels, strict=True):
        for store, marker in zip(list(STORES)[1:], "osDd^vP*X", strict=True):
            cells = [(place, results[work][measure]) for place, measure in enumerate(MEASURES)]
            cells = [(place, values) for place, values in cells if store in values]
            costs = [1 / cost(values["chunkwell"], values[store]) for _, values in cells]
            panel.scatter(
                costs, [place for place, _ in cells], 22, marker=marker, label=STORES[store]
            )
        panel.axvline(1, color="black", linewidth=1)
        panel.set(title=work, xscale="log")
        panel.grid(axis="y", alpha=0.3)
    panels[0].set_yticks(range(len(MEASURES)), [name.split(",")[0] for name in MEASURES.values()])
    panels[0].invert_yaxis()
    figure.supxlabel("a peer's cost / Chunkwell's: left of the line, the peer is better")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=9)
    figure.savefig(path, metadata={"Date": None})
