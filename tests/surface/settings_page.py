"""The table in docs/reference/settings.md, which is drawn from the settings themselves."""

from pathlib import Path

from turnout.config.setting_field import Change
from turnout.config.settings import FIELDS_BY_KEY

PAGE = Path(__file__).parents[2] / "docs/reference/settings.md"
_HEAD = "| Key | Default | To change it | Meaning |\n|---|---|---|---|\n"
_NEEDS = {Change.DYNAMIC: "**dynamic**", Change.RELOAD: "reload", Change.RESTART: "restart"}


def _shown(default: object) -> str:
    text = (
        str(default).lower()
        if isinstance(default, bool)
        else str(default).removesuffix(".0" * (type(default) is float))
    )
    return f"`{text}`" if text else ""


def fresh_page() -> str:
    rows = (
        f"| `{key}` | {_shown(field.default)} | {_NEEDS[field.metadata['change']]} | {field.metadata['about']} |\n"
        for key, field in FIELDS_BY_KEY.items()
    )
    return PAGE.read_text().partition(_HEAD)[0] + _HEAD + "".join(rows)
