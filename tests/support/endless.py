"""Lets a test that walks every route read a thread's stream, which never ends."""

import re


def answer_to(http, method, url, body):
    """Gives the status and the text. Of a thread's stream, that is the thread's first run."""
    if method != "GET" or not re.fullmatch("/threads/[^/]+/stream", url):
        answer = http.request(method, url, json=body)
        return answer.status_code, answer.text
    text = ""
    with http.stream(method, url, json=body, headers={"Last-Event-ID": "-"}) as answer:
        for piece in answer.iter_text():
            if "run_done" in (text := text + piece):
                break
    return answer.status_code, text
