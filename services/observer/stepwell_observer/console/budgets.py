"""The budgets, the form that changes one, and the way on for a run that one has stopped."""

import asyncio
import math
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from stepwell._wire.ids import digest
from stepwell.errors import InvalidArgument, PermissionDenied, RunNotFound, SessionNotFound, UnknownAgent
from stepwell.v1 import budget_pb2 as pb
from stepwell.v1.run_pb2 import RUN_REASON_BUDGET, RUN_STATE_FAILED, Run
from stepwell_observer.console.actions import Done, Stale, Submission, action, choice
from stepwell_observer.console.api import ApiClient
from stepwell_observer.console.rendering import render, status_of
from stepwell_observer.console.run_actions import read_run, retry_segment
from stepwell_observer.console.urls import url
from stepwell_observer.console.versions import served_agents


async def show_list(request: Request) -> Response:
    api, query = ApiClient(request), request.query_params
    if query.get("scope"):
        try:
            return render(request, "budgets.html", budgets=[await _read_named(request)])
        except (InvalidArgument, UnknownAgent, RunNotFound, SessionNotFound, PermissionDenied) as error:
            return render(request, "budgets.html", status_of(error), problem=str(error))
    page = await api.budgets.ListBudgets(pb.ListBudgetsRequest(page_token=query.get("page", "")))
    budgets = sorted(page.budgets, key=lambda one: (not one.HasField("breaker_close_time"), -one.scope, one.id))
    return render(request, "budgets.html", budgets=budgets, following=page.next_page_token)


async def ask(request: Request) -> Response:
    budget = await _read_named(request)
    return render(request, "budget_question.html", budget=budget, version=_version(budget))


async def ask_for_run(request: Request) -> Response:
    api, query = ApiClient(request), request.query_params
    run = await read_run(api, request.path_params["run"])
    scope, id = query.get("scope", run.error.budget_scope), query.get("id", run.error.budget_id)
    if not scope:
        return render(request, "budget_question.html", run=run, candidates=await _candidates(api, run))
    budget = await _read(api, scope, id)
    return render(request, "budget_question.html", run=run, budget=budget, version=_version(budget))


@action
async def change(form: Submission) -> Done:
    budget = await _apply(form)
    return Done("The budget is changed.", url("/budgets", scope=form.query("scope"), id=budget.id))


@action
async def raise_for_run(form: Submission) -> Done:
    run_id = form.request.path_params["run"]
    await _apply(form)
    run, message = await read_run(form.api, run_id), "The budget is raised, and the run goes on."
    if run.state == RUN_STATE_FAILED:
        await retry_segment(form, run_id)
    elif run.reason == RUN_REASON_BUDGET:
        message = "The budget is changed, but the run has no room yet."
    return Done(message, url(f"/runs/{run.id}"), data={"run": run.id})


@action
async def clear(form: Submission) -> Done:
    budget = await _read(form.api, form.query("scope"), form.query("id"))
    if budget.overridden:
        _check_unchanged(form, budget)
    await form.api.budgets.SetBudget(pb.SetBudgetRequest(scope=budget.scope, id=budget.id, clear=True))
    return Done("The budget is as the config says.", url("/budgets", scope=form.query("scope"), id=budget.id))


@action
async def reset_breaker(form: Submission) -> Done:
    budget = await _read(form.api, form.query("scope"), form.query("id"))
    if budget.HasField("breaker_close_time"):
        if budget.breaker_close_time.ToJsonString() != form["closes"]:
            raise Stale("the breaker has opened again since this page showed it, so it was not reset; look at it again")
        await form.api.budgets.ResetBreaker(pb.ResetBreakerRequest(scope=budget.scope, id=budget.id))
    return Done("The breaker is closed.", url("/budgets"))


async def _apply(form: Submission) -> pb.Budget:
    """Set what the visitor has changed, so that the rest still follows the config. A repeat finds nothing to set."""
    budget = await _read(form.api, form.query("scope"), form.query("id"))
    given: dict[str, Any] = {
        "tokens": form.number("tokens") if form["tokens"].strip() else None,
        "usd": _dollars(form["usd"]) if form["usd"].strip() else None,
        "per": form.choice("per", pb.BudgetPeriod.DESCRIPTOR) or budget.per,
        "on_limit": form.choice("on_limit", pb.OnLimit.DESCRIPTOR) or budget.on_limit,
    }
    changes = {name: value for name, value in given.items() if value != _settings(budget)[name]}
    if not changes:
        if form["version"] == _version(budget):
            raise InvalidArgument("nothing has been changed; write a new limit")
        return budget
    _check_unchanged(form, budget)
    if None in changes.values():
        raise InvalidArgument("a limit cannot be emptied; write a higher one, or go back to the config")
    return (await form.api.budgets.SetBudget(pb.SetBudgetRequest(scope=budget.scope, id=budget.id, **changes))).budget


def _check_unchanged(form: Submission, budget: pb.Budget) -> None:
    if form["version"] != _version(budget):
        raise Stale("someone has changed this budget since the form was opened, so nothing was set; open it again")


def _settings(budget: pb.Budget) -> dict[str, float | None]:
    return {
        "tokens": budget.tokens if budget.HasField("tokens") else None,
        "usd": budget.usd if budget.HasField("usd") else None,
        "per": budget.per,
        "on_limit": budget.on_limit,
    }


def _version(budget: pb.Budget) -> str:
    return digest(*map(repr, _settings(budget).values())).hex()


def _dollars(text: str) -> float:
    try:
        if math.isfinite(amount := float(text.strip().removeprefix("$"))):
            return amount
    except ValueError:
        pass
    raise InvalidArgument(f"the limit in dollars is {text[:80]!r}; write a number such as 2.50")


async def _read(api: ApiClient, scope: str, id: str) -> pb.Budget:
    wanted = pb.GetBudgetRequest(scope=choice("scope", scope, pb.BudgetScope.DESCRIPTOR), id=id)
    return (await api.budgets.GetBudget(wanted)).budget


async def _read_named(request: Request) -> pb.Budget:
    api, query = ApiClient(request), request.query_params
    budget = await _read(api, query.get("scope", ""), query.get("id", ""))
    # Under a misspelt name, a change would seem to work, and leave the real agent as it was.
    is_agents = budget.scope == pb.BUDGET_SCOPE_AGENT and not budget.overridden
    if is_agents and budget.id not in (served := await served_agents(api)):
        raise UnknownAgent(f"no agent {budget.id!r:.80}; this deployment serves: {', '.join(served) or 'none'}")
    return budget


async def _candidates(api: ApiClient, run: Run) -> list[pb.Budget]:
    """Return the limits that a run is under, for one whose error names none."""
    top = run
    while top.parent_run_id:
        top = await read_run(api, top.parent_run_id)
    owners = {"run": top.id, "session": top.session_id, "user": run.user_id, "agent": run.agent, "tenant": ""}
    budgets = await asyncio.gather(*(_read(api, scope, id) for scope, id in owners.items()))
    return [budget for budget in budgets if budget.HasField("tokens") or budget.HasField("usd")]


ROUTES = {
    "GET /budgets": show_list,
    "GET /budgets/change": ask,
    "GET /runs/{run}/budget": ask_for_run,
    "POST /budgets/change": change,
    "POST /budgets/clear": clear,
    "POST /budgets/reset": reset_breaker,
    "POST /runs/{run}/budget": raise_for_run,
}
