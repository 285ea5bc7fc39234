"""benchmarks/mutations.py takes minutes. This keeps its table in step with the source and the tests."""

from benchmarks.mutations import ROOT, read_mutations


def test_every_mutation_still_finds_its_text_and_its_test():
    def has_test(mutation):
        file, name = mutation.test.split("::")
        return f"def {name}(" in (ROOT / "tests" / file).read_text(encoding="utf-8")

    stale = [(one.file, one.name) for one in read_mutations() if not (one.matches() and has_test(one))]
    assert not stale, "Bring these entries of benchmarks/mutations.toml up to date."
