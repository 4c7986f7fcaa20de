"""What a visitor does in the playground, and what the page then shows."""

import json

from playwright.sync_api import expect


def visit(page, chat, agent="chat"):
    page.goto(f"/playground?agent={agent}&session={chat.id}")


def write(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def dictate(page, *replies):
    write(page, json.dumps(replies))


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def expect_state(page, state):
    expect(page.locator("#status .badge")).to_have_text(state)


def expect_answers(page, *texts):
    expect(page.locator("#said .assistant .markdown")).to_have_text(list(texts))


def expect_nodes(page, mark, *names):
    """These nodes of the drawing have the mark, and no others."""
    expect(page.locator(f".node.{mark}")).to_have_count(len(names))
    for name in names:
        expect(page.locator(f'.node.{mark}[data-node="{name}"]')).to_have_count(1)


def expect_edges(page, selector, *names):
    expect(page.locator(selector)).to_have_count(len(names))
    for name in names:
        expect(page.locator(f'{selector}[data-edge="{name}"]')).to_have_count(1)
