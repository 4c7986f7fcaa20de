import uuid


async def test_the_full_audit_mends_the_benchmarks_wrong_answers(monkeypatch):
    monkeypatch.setenv("AUDIT_RECALL", "1")
    monkeypatch.delenv("STEPWELL_MODEL", raising=False)
    from benchmarks.audit import invoices

    async def is_wrong(graph, order):
        config = {"configurable": {"run_id": uuid.uuid4().hex}}
        output = await graph.ainvoke({"messages": [f"Total of order {order}?"]}, config)
        return not output["messages"][-1].text.endswith(f" {invoices.total_of(order)}")

    unaudited, audited = invoices.none.compile(), invoices.full.compile()
    wrong = [order for order in range(60) if await is_wrong(unaudited, order)]

    assert wrong
    assert [order for order in wrong if await is_wrong(audited, order)] == []
