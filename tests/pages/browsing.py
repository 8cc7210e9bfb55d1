"""Using a page as a person does. A click is a real pointer's, on what is visible."""

from pathlib import Path

HOSTILE = ["</script>", "<!--<script>", "</script><img src=x onerror=document.title=1>", "$data"]


def visit(page, path="r.html"):
    page.goto(Path(path).resolve().as_uri())


def click_row(page, name):
    page.locator(".row .name").get_by_text(name, exact=True).first.click()


def find(page, name):
    page.locator(".search").first.fill(name)
    click_row(page, name)


def facts(page):
    """What the panel says, by label."""
    labels, values = (page.locator(f".panel {tag}").all_inner_texts() for tag in ("dt", "dd"))
    return {
        "name": page.locator(".panel h2").inner_text(),
        **dict(zip(labels, values, strict=True)),
    }


def box(page, name):
    return page.locator(".box", has=page.get_by_text(name, exact=True))


def is_whole(locator):
    """Whether none of its text is cut off."""
    return locator.evaluate(
        """box => [box, ...box.children].every(
            each => each.scrollWidth <= each.clientWidth + 1
                && each.scrollHeight <= each.clientHeight + 2
        )"""
    )
