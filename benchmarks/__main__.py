"""Runs the named benchmarks, or all of them. A benchmark is a module of this folder that defines `main()`.

Each prints its tables, and writes them into docs/reference/performance.md.
"""

import argparse
import ast
import subprocess
import sys
from pathlib import Path


def discover() -> dict[str, str]:
    """Each benchmark's name and summary. The source is parsed, since importing some takes seconds."""
    found = {}
    for path in sorted(Path(__file__).parent.glob("[!_]*.py")):
        module = ast.parse(path.read_bytes())
        if any(isinstance(node, ast.FunctionDef) and node.name == "main" for node in module.body):
            found[path.stem] = (ast.get_docstring(module) or "").partition("\n")[0]
    return found


def run(name: str) -> bool:
    # A process for each, so that none inherits another's heap, client logger or Spark session.
    script = f"from benchmarks.{name} import main; main()"
    return subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent.parent, check=False).returncode == 0


if __name__ == "__main__":
    known = discover()
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        epilog="benchmarks:\n" + "\n".join(f"  {name:16}{about}" for name, about in known.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="name", help="default: all")
    names = parser.parse_args().names or list(known)
    if unknown := [name for name in names if name not in known]:
        parser.error(f"no benchmark is called {unknown[0]!r}. Choose from: {', '.join(known)}")
    failed = []
    for name in names:
        print(f"\n== {name} ==", flush=True)
        if not run(name):
            failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
