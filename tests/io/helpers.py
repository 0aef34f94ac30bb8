import pytest

from vbcore.io import files


def write(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def bags(corpus):
    """Each document as a dict from word to count."""
    return [
        {corpus.vocabulary[j]: count for j, count in enumerate(row) if count}
        for row in corpus.counts.toarray()
    ]


def in_chunks_of(n_bytes, read, *arguments, **options):
    """Read with chunks so small that a little file crosses many."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "CHUNK_BYTES", n_bytes)
        return read(*arguments, **options)
