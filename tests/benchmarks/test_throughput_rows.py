import re

from benchmarks import tables, throughput_rows
from benchmarks.throughput_loads import Figures


def test_each_verdict_follows_from_the_figures_and_its_own_target():
    turnout = {
        "unbatched-100b": Figures(1_000_000, 2, 0),
        "tls-100b": Figures(400_000, 4.2, 0),
        "bookies-shared": Figures(150_000, 5, 0),
    }
    pulsar = {"unbatched-100b": Figures(100_000, 20, 0), "bookies-shared": Figures(100_000, 10, 0)}
    assert [table.splitlines()[2:] for table in throughput_rows.tables(turnout, pulsar).values()] == [
        [
            "| Unbatched 100 B | 1,000,000 (2) | 100,000 (20) "
            "| 10 | at least 10 | met | 0.1 | at most 0.05 | **missed** |"
        ],
        ["| Shared, 4 consumers | 150,000 (5) | 100,000 (10) | 1.5 | at least 1.5 | met | 0.5 |"],
        ["| TLS, 100 B | 400,000 (4.2) | 1,000,000 (2) | 2.1 | at most 2 | **missed** |"],
    ]


def test_a_whole_run_rewrites_its_own_tables_in_the_manual_and_nothing_else(tmp_path):
    def outside_its_tables(text):
        return re.sub(r"(?s)<!-- (throughput[^>]*) -->.*?<!-- /\1 -->", "", text)

    names = [throughput_rows.with_processes(name, count) for name in throughput_rows.SCALING for count in (1, 2)]
    figures = dict.fromkeys([*throughput_rows.NAMES, *names], Figures(1, 1, 1))
    (page := tmp_path / "performance.md").write_text(before := tables.PAGE.read_text())
    found = throughput_rows.tables(figures, figures)
    for marker, table in found.items():
        tables.rewrite(marker, table, page)
    assert len(found) == before.count("<!-- throughput")
    assert all(f"<!-- {marker} -->\n{table}<!-- /{marker} -->" in page.read_text() for marker, table in found.items())
    assert outside_its_tables(page.read_text()) == outside_its_tables(before)
