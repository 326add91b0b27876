from tests.surface import PARTS, file_of, recorded
from tests.surface.drawn_pages import PAGES, redrawn
from tests.surface.settings_page import PAGE, fresh_page

PAGE.write_text(fresh_page())
for page in PAGES:
    page.write_text(redrawn(page))
for part, lines in PARTS.items():
    file_of(part).write_text("".join(f"{line}\n" for line in sorted(recorded(part) | set(lines()))))
