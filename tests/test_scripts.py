from scripts.write_api_stub import STUB, render_stub
from scripts.write_settings_page import PAGE, render_page


def test_the_settings_page_is_up_to_date():
    assert PAGE.read_text("utf-8") == render_page(), "make docs"


def test_the_api_stub_is_up_to_date():
    assert STUB.read_text("utf-8") == render_stub(), "make docs"
