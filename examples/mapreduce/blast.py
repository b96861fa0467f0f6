"""BLAST+ as a map-only job: each map task runs `blastp` on some queries. Needs NCBI's programs on every worker."""

import subprocess
import tempfile
from pathlib import Path

import mammoth_dask as md


def fasta(sequences):
    return "".join(f">{name}\n{sequence}\n" for name, sequence in sequences.items())


def make_database(sequences, path):
    """Index named protein sequences at a path that every worker can read."""
    command = ["makeblastdb", "-dbtype", "prot", "-title", "proteins", "-out", str(path)]
    subprocess.run(command, input=fasta(sequences), text=True, stdout=subprocess.DEVNULL, check=True)


def mapper(key, queries, database):
    command = ["blastp", "-db", str(database), "-evalue", "1e-5", "-outfmt", "6 qseqid sseqid bitscore"]
    found = subprocess.run(command, input=fasta(queries), text=True, stdout=subprocess.PIPE, check=True)
    for line in found.stdout.splitlines():
        query, subject, bits = line.split("\t")
        yield query, (subject, float(bits))


def search(parts, database):
    """Return each query's hits, best first. Each part maps the names of some queries to their sequences."""
    return md.iterate(parts, mapper, broadcast=database)


if __name__ == "__main__":
    proteins = {"one": "MKVLAAGIVGLPNVGKSTLFNALTKAGAEAANYPFCTIEPN", "two": "MSDWQRHEYCPFTNMWLKDHGYRCEQWPFHNMCTYIDKRWE"}
    with tempfile.TemporaryDirectory() as folder:
        make_database(proteins, Path(folder) / "proteins")
        print(search([{"a": proteins["two"][5:]}, {"b": proteins["one"][:35]}], Path(folder) / "proteins"))
