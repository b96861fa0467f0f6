"""Sequence assembly as a map-only job: each map task joins one sample's short reads into contigs (long sequences).

Twister4Azure runs Cap3, which Debian does not package. This runs Velvet, which must be installed on every worker.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import mammoth_dask as md


def mapper(sample, reads, overlap):
    environment = os.environ | {"OMP_NUM_THREADS": "1"}  # Dask already runs one task on each core
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "reads.fa").write_text("".join(f">{number}\n{read}\n" for number, read in enumerate(reads)))
        index = ["velveth", ".", str(overlap), "-fasta", "-short", "reads.fa"]
        join = ["velvetg", ".", "-cov_cutoff", "auto"]  # the cut-off removes rare paths, which errors in reads make
        for command in (index, join):
            subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
        records = Path(folder, "contigs.fa").read_text().split(">")[1:]
    contigs = ["".join(record.splitlines()[1:]) for record in records]
    yield sample, sorted(contigs, key=len, reverse=True)


def assemble(samples, overlap=21):
    """Return each sample's contigs, longest first. `samples` maps names to lists of reads.

    `overlap` is Velvet's hash length: how many letters two reads must share to be joined. It is odd, and at most 31.
    """
    mapped = md.iterate(samples, mapper, broadcast=overlap)
    return {sample: contigs for sample, (contigs,) in mapped.items()}


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    genomes = {f"{length} letters": "".join(rng.choice(list("ACGT"), length)) for length in (1000, 3000)}
    samples = {name: [text[at : at + 80] for at in range(0, len(text) - 79, 4)] for name, text in genomes.items()}
    for name, contigs in assemble(samples).items():
        print(f"{name}: {len(samples[name])} reads gave contigs of the lengths {[len(each) for each in contigs]}")
