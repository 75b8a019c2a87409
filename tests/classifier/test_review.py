"""The review page: its file, and its use in a real browser up to the downloaded sheet."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from cdfsl_core.classifier.labelled_images import collect_labelled_images
from cdfsl_core.classifier.review import ReviewRow, check_report_path, write_report
from cdfsl_core.classifier.review.report import build_page_data
from cdfsl_core.data.label_sheets import read_label_sheet
from cdfsl_core.errors import InputError

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
TIMEOUT_MILLISECONDS = 60_000  # allows for a heavily loaded machine
REPORT = Path("review.html")
CLASSES = ("cat", "dog", "fox", "polecat")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_image(name, value):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (600, 300), value).save(path, "PNG")
    return path


def make_rows(row_count):
    """Rows in ascending order of confidence, all predicted as "cat"."""
    support = write_image("examples/cat/a.png", 255)
    return [
        ReviewRow(write_image(f"in/{n}.png", n), "cat", 0.3 + n / 100, CLASSES, False, support)
        for n in range(row_count)
    ]


def test_only_a_review_page_is_replaced():
    rows = make_rows(2)
    write_report(REPORT, rows[:1], CLASSES)
    write_report(REPORT, rows, CLASSES)
    assert "1.png" in REPORT.read_text("utf-8")
    Path("index.html").write_text("<!doctype html>\n")
    Path("link.html").symlink_to("index.html")
    for name, message in [
        ("index.html", "not a review page"),
        ("link.html", "not a review page"),
        ("in", "not a review page"),
        ("labels.csv", r"ends in \.html"),
        ("index.html/new.html", "not a directory"),
    ]:
        with pytest.raises(InputError, match=message):
            check_report_path(Path(name))
    with pytest.raises(InputError, match="not a review page"):
        write_report(Path("index.html"), rows, CLASSES)
    assert Path("index.html").read_text() == "<!doctype html>\n"


def test_a_support_is_stored_once():
    rows = make_rows(5)
    write_report(REPORT, rows, CLASSES)
    (support,) = build_page_data(rows, CLASSES)["supports"]
    assert REPORT.read_text("utf-8").count(support["thumbnail"]) == 1


@pytest.fixture(scope="module")
def browser():
    if not BROWSER:
        pytest.skip("needs chromium or google-chrome on the PATH")
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER)


@pytest.fixture
def page(browser):
    """A page that must raise no error, and request only local content."""
    problems, urls = [], []
    with browser.new_context(offline=True) as context:
        context.set_default_timeout(TIMEOUT_MILLISECONDS)
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: urls.append(request.url))
        yield page
    assert not problems
    assert {url for url in urls if not url.startswith("data:")} == {REPORT.absolute().as_uri()}


def open_report(page, rows, class_names=CLASSES):
    write_report(REPORT, rows, class_names)
    page.goto(REPORT.absolute().as_uri())


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def choose_class(page, text, *keys):
    page.keyboard.press("/")
    page.keyboard.insert_text(text)
    press_keys(page, *keys, "Enter")


def download_sheet(page, button_name="Download reviewed"):
    with page.expect_download() as download:
        page.get_by_role("button", name=button_name).click()
    path = Path("home/Downloads", download.value.suggested_filename)
    download.value.save_as(path)
    return path


def read_labels(sheet_path):
    files, labels = read_label_sheet(sheet_path)
    return {Path(file).name: label for file, label in zip(files, labels, strict=True)}


def test_doubtful_images_come_first_with_their_thumbnails(page):
    rows = make_rows(4)
    rows[1] = replace(rows[1], nearest_path=Path("deleted.png"))
    rows[2] = replace(rows[2], is_unfamiliar=True, nearest_path=None)
    rows[3] = replace(rows[3], label=None)
    open_report(page, rows[::-1])
    expect(page.locator(".query figcaption")).to_have_text(["3.png", "2.png", "0.png", "1.png"])
    expect(page.locator(".doubt")).to_have_text(["rejected", "unfamiliar", "", ""])
    expect(page.locator(".support").first).to_have_text("Nearest: cat/a.png")
    expect(page.locator(".support").last).to_contain_text("Missing")
    expect(page.locator(".query img").first).to_have_js_property("naturalHeight", 128)
    expect(page.get_by_role("button", name="Download reviewed")).to_be_disabled()


def test_decisions_survive_a_reload_and_only_they_become_supports(page):
    rows = make_rows(9)
    open_report(page, rows)
    press_keys(page, "Enter", "2", "0", "3", "u")
    choose_class(page, "POLE")
    choose_class(page, "Dog ")
    choose_class(page, "do", "ArrowDown", "ArrowDown")  # a new class, after the match "dog"
    last_card = page.locator("article").last
    last_card.get_by_role("button", name="fox").click()
    page.reload()
    expect(page.locator("#progress")).to_have_text("7 of 9 reviewed")
    expect(page.locator("article").nth(6)).to_be_focused()

    expected = {"0.png": "cat", "1.png": "dog", "3.png": "polecat", "4.png": "dog", "5.png": "do"}
    assert read_labels(download_sheet(page)) == expected | {"8.png": "fox"}
    last_card.get_by_role("button", name="fox").click()
    sheet_path = download_sheet(page, "Download all")
    assert read_labels(sheet_path) == expected
    assert sheet_path.read_text("utf-8").count('"cat","unreviewed"') == 3
    labels = collect_labelled_images(["examples", sheet_path], None, "supports").labels
    assert labels.tolist() == ["cat", *expected.values()]

    rows[0].path.write_bytes(rows[0].path.read_bytes() + b"another file")
    open_report(page, rows[:3])
    expect(page.locator(".status")).to_have_text(["", "corrected", "corrected"])


def test_any_name_is_shown_as_text_and_read_back(page):
    names = ["<img src=x onerror=alert(1)>", "<!--<script>", 'a "b", c;d', "=1+1", "'@a", "-1"]
    names += ["a\nb\r\nc", "caf\udce9", "\U0001f480 青", "$data &amp; %20 #", "a\\b", "__proto__"]
    labels = [*names[1:], "</script><b>"]
    rows = []
    for index, (name, label) in enumerate(zip(names, labels, strict=True)):
        path = write_image(f"{name}.png", index)
        rows.append(ReviewRow(path, label, index / 100, (label,), False, path))
    open_report(page, rows, labels)
    expect(page.locator(".query figcaption").first).to_have_text(f"{names[0]}.png")
    expect(page.locator(".prediction").last).to_contain_text("</script><b>")
    expect(page.locator("img")).to_have_count(2 * len(rows))
    press_keys(page, *["Enter"] * len(rows))
    page.reload()
    sheet_path = download_sheet(page)
    assert read_labels(sheet_path) == {row.path.name: row.label for row in rows}
    with sheet_path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell[0] in "=+-@"]


def test_pages_and_filters_reach_every_image(page):
    page.set_viewport_size({"width": 360, "height": 700})
    open_report(page, make_rows(62))
    expect(page.locator("article")).to_have_count(60)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_role("button", name="Next").click()
    press_keys(page, "2", "ArrowLeft", "ArrowLeft", "3")
    page.get_by_label("Filter by status").select_option("corrected")
    expect(page.locator(".query figcaption")).to_have_text(["59.png", "60.png"])
    page.get_by_label("Filter by label").select_option("dog")
    expect(page.locator(".query figcaption")).to_have_text(["60.png"])
    page.get_by_label("Filter by file name").press_sequentially("10.png")
    expect(page.locator("#page-range")).to_have_text("No images match")
    assert read_labels(download_sheet(page)) == {"59.png": "fox", "60.png": "dog"}


def test_the_page_works_and_warns_without_storage(page):
    page.add_init_script("Storage.prototype.setItem = () => { throw new Error('quota'); }")
    open_report(page, make_rows(2))
    press_keys(page, "2")
    expect(page.get_by_role("alert")).to_contain_text("cannot store")
    assert read_labels(download_sheet(page)) == {"0.png": "dog"}
