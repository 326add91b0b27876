import re

from benchmarks import tables, throughput_rows
from benchmarks.throughput_loads import Figures


def test_a_figure_has_its_median_and_spread_and_a_loss_to_pulsar_is_bold():
    turnout = {
        "unbatched-100b": Figures([900_000, 1_000_000, 4_000_000], [2], [0]),
        "tls-100b": Figures([400_000], [4.2], [0]),
        "bookies-shared": Figures([50_000], [15], [0]),
    }
    pulsar = {"unbatched-100b": Figures([100_000], [20], [0]), "bookies-shared": Figures([100_000], [10], [0])}
    assert [table.splitlines()[2:] for table in throughput_rows.tables(turnout, pulsar).values()] == [
        ["| Unbatched 100 B | 1,000,000 (900,000 to 4,000,000) | 100,000 | 10 | 2 | 20 | 0.1 |"],
        ["| Shared, 4 consumers | 50,000 | 100,000 | **0.5** | 15 | 10 | **1.5** |"],
        ["| TLS, 100 B | 400,000 | 0.4 | 4.2 | 2.1 |"],
    ]


def test_a_whole_run_rewrites_its_own_tables_in_the_manual_and_nothing_else(tmp_path):
    def outside_its_tables(text):
        return re.sub(r"(?s)<!-- (throughput[^>]*) -->.*?<!-- /\1 -->", "", text)

    names = [throughput_rows.with_processes(name, count) for name in throughput_rows.SCALING for count in (1, 2)]
    figures = dict.fromkeys([*throughput_rows.NAMES, *names], Figures([1], [1], [1]))
    (page := tmp_path / "performance.md").write_text(before := tables.PAGE.read_text())
    found = throughput_rows.tables(figures, figures)
    for marker, table in found.items():
        tables.rewrite(marker, table, page)
    assert len(found) == before.count("<!-- throughput")
    assert all(f"<!-- {marker} -->\n{table}<!-- /{marker} -->" in page.read_text() for marker, table in found.items())
    assert outside_its_tables(page.read_text()) == outside_its_tables(before)
