from tests.support.archiving import commands, halfway, master

__all__ = ["commands", "halfway", "master"]
