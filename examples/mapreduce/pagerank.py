"""PageRank: the links are cached, the ranks are the broadcast."""

import mammoth_dask as md

DANGLING = None  # the key for the rank of pages without links, which all pages share


def mapper(key, links, ranks):
    for page, targets in links.items():
        for target in targets or [DANGLING]:
            yield target, ranks[page] / max(len(targets), 1)


def add(page, shares):
    return sum(shares)


def pagerank(parts, pages, damping=0.85, tolerance=1e-10):
    """Return each page's rank. A part maps pages to lists of the pages they link to. Every page is in one part."""

    def merge(received, ranks):
        base = (1 - damping + damping * received.get(DANGLING, 0)) / len(pages)
        new = {page: base + damping * received.get(page, 0) for page in pages}
        change = sum(abs(new[page] - ranks[page]) for page in pages)
        return md.Done(new) if change < tolerance else new

    even = dict.fromkeys(pages, 1 / len(pages))
    return md.iterate(parts, mapper, add, merge, broadcast=even, combiner=add, max_iterations=1000)


if __name__ == "__main__":
    print(pagerank([{"a": ["b", "c"], "b": ["c"]}, {"c": ["a", "d"], "d": []}], "abcd"))
