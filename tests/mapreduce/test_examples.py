"""Each example against an answer that owes nothing to it."""

import shutil
import subprocess
from collections import Counter

import dask.array as da
import networkx as nx
import numpy as np
import pytest
from Bio.Align import PairwiseAligner
from Bio.Seq import reverse_complement
from scipy.spatial.distance import cdist
from scipy.special import psi
from sklearn import cluster, decomposition, manifold

from examples.mapreduce import assembly, blast, kmeans, lda, pagerank, smacof, smith_waterman, word_count


def needs(package, *programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"no {' or '.join(missing)}: install Debian's {package}")


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.mark.slow
def test_kmeans(rng):
    points = rng.normal(size=(3000, 4))
    expected = cluster.KMeans(7, init=points[:7], n_init=1, tol=0).fit(points)
    assert expected.n_iter_ > 10
    centres = kmeans.kmeans(da.from_array(points, chunks=(700, -1)), points[:7])
    np.testing.assert_allclose(centres, expected.cluster_centers_, atol=1e-10)


def test_smacof(rng):
    points, start = rng.normal(size=(50, 5)), rng.normal(size=(50, 2))
    matrix = cdist(points, points)
    positions, stresses = smacof.smacof({first: matrix[first : first + 15] for first in range(0, 50, 15)}, start)
    expected, stress = manifold.smacof(
        matrix, init=start, n_init=1, max_iter=len(stresses), eps=1e-15, normalized_stress=False
    )
    assert len(stresses) > 10
    np.testing.assert_allclose(positions, expected, atol=1e-8)
    assert stresses[-1] == pytest.approx(stress)


def test_smith_waterman(rng):
    ancestor = "".join(rng.choice(list("ACGT"), 90))
    # Relatives with a stretch cut out, so that the best alignments have gaps.
    sequences = [ancestor[:cut] + ancestor[cut + rng.integers(1, 7) :] for cut in range(15, 75, 8)]
    sequences += ["".join(rng.choice(list("ACGT"), length)) for length in (1, 40, 70)]
    aligner = PairwiseAligner(mode="local", match_score=5, mismatch_score=-4, open_gap_score=-16, extend_gap_score=-4)
    expected = [[aligner.score(first, second) for second in sequences] for first in sequences]
    np.testing.assert_array_equal(smith_waterman.all_pairs(sequences, block=4), expected)


def test_lda(rng):
    themes = rng.dirichlet(np.full(60, 0.1), 4)
    documents = rng.multinomial(80, rng.dirichlet(np.full(4, 0.3), 130) @ themes)
    known, unseen = documents[:90], documents[90:]
    start = np.random.RandomState(0).gamma(100, 0.01, (4, 60))  # where scikit-learn starts from
    topics, perplexities = lda.lda(np.split(known, [7, 50]), start)
    expected = decomposition.LatentDirichletAllocation(4, max_iter=len(perplexities) - 1, random_state=0).fit(known)
    assert len(perplexities) > 5 and perplexities[-1] < perplexities[0] / 2
    assert perplexities[-1] == pytest.approx(expected.perplexity(known), rel=1e-3)
    # scikit-learn starts each document's mixture at random, so the two fits are close but not equal.
    assert abs(topics - expected.components_).sum() < 0.01 * known.sum()

    # scikit-learn scores our topics, on the documents that were fitted and on others.
    theirs = expected.perplexity(unseen)
    expected.components_ = topics
    expected.exp_dirichlet_component_ = np.exp(psi(topics) - psi(topics.sum(axis=1, keepdims=True)))
    assert expected.perplexity(known) == pytest.approx(perplexities[-1], rel=1e-8)
    assert expected.perplexity(unseen) == pytest.approx(theirs, rel=1e-3)


@needs("velvet", "velveth", "velvetg")
def test_assembly(rng):
    def reads(genome):
        """From random places on both strands, to a depth of 30. One letter in 500 is drawn again at random."""
        for start in rng.integers(0, len(genome) - 74, len(genome) * 30 // 75):
            letters = np.where(rng.random(75) < 0.002, rng.choice(list("ACGT"), 75), list(genome[start : start + 75]))
            yield reverse_complement("".join(letters)) if rng.random() < 0.5 else "".join(letters)

    long, short, other = ("".join(rng.choice(list("ACGT"), length)) for length in (2500, 1200, 1800))
    sources = {"mixed": [long, short], "single": [other]}
    samples = {name: [read for genome in genomes for read in reads(genome)] for name, genomes in sources.items()}
    contigs = assembly.assemble(samples)
    for name, genomes in sources.items():
        for contig, genome in zip(contigs[name], genomes, strict=True):
            assert contig in genome or reverse_complement(contig) in genome
            assert len(contig) > 0.97 * len(genome)


@needs("ncbi-blast+", "blastp", "makeblastdb")
def test_blast(rng, tmp_path):
    proteins = {f"p{n}": "".join(rng.choice(list("ACDEFGHIKLMNPQRSTVWY"), 120)) for n in range(8)}
    queries = {f"q{n}": proteins[f"p{n}"][:70] + proteins[f"p{n + 1}"][80:] for n in range(6)}
    blast.make_database(proteins, tmp_path / "db")
    hits = blast.search([dict(list(queries.items())[start::3]) for start in range(3)], tmp_path / "db")

    assert {query: [name for name, _ in found] for query, found in hits.items()} == {
        f"q{n}": [f"p{n}", f"p{n + 1}"] for n in range(6)
    }
    command = ["blastp", "-db", tmp_path / "db", "-evalue", "1e-5", "-outfmt", "6"]
    whole = subprocess.run(command, input=blast.fasta(queries), text=True, capture_output=True, check=True).stdout
    rows = [line.split("\t") for line in whole.splitlines()]
    assert [(query, *hit) for query in hits for hit in hits[query]] == [(r[0], r[1], float(r[11])) for r in rows]


def test_pagerank():
    graph = nx.gnp_random_graph(80, 0.03, seed=1, directed=True)
    assert any(degree == 0 for _, degree in graph.out_degree)
    parts = [{page: list(graph[page]) for page in range(start, 80, 3)} for start in range(3)]
    assert pagerank.pagerank(parts, list(graph)) == pytest.approx(nx.pagerank(graph, tol=1e-13, max_iter=1000))


def test_word_count(rng):
    words = rng.choice(["mammoth", "mouse", "tusk", "a", "étoile"], size=(5, 200))
    counts = word_count.word_count([", ".join(line).title() for line in words])
    assert list(counts.items()) == sorted(Counter(words.ravel()).items())
