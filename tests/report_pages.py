"""Reading parts of a report that is open in a browser."""

NO = "No"


def walk(page):
    """The title of each step of the request on show, reached by the keyboard."""
    page.focus("#step-next")
    page.keyboard.press("Home")
    titles = []
    for _ in range(page.locator(".timeline li").count()):
        titles.append(page.inner_text(".told h3"))
        page.keyboard.press("ArrowRight")
    return titles


def readers(page):
    """By party: records, a single site's sums, totals, state and any escrow."""
    rows = (row.locator("td > div").all_inner_texts() for row in page.locator(".readers tbody tr").all())
    return {
        row[0].split()[0]: [" / ".join(filter(None, cell.split("\n"))) for cell in row[1:]] for row in rows
    }
