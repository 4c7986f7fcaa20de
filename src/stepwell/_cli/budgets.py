"""`stepwell budgets`."""

from collections.abc import Callable
from typing import Annotated

import typer

from stepwell import Budget, BudgetScope, Client
from stepwell._cli.arguments import AsJson, ListsByDefault, UsageError
from stepwell._cli.short_ids import whole_run_id, whole_session_id
from stepwell._cli.terminal import show_item, show_list
from stepwell.errors import UnknownAgent

app = typer.Typer(cls=ListsByDefault, help="Read and change budgets. With no command, lists them.")

Scope = Annotated[str, typer.Argument(metavar="SCOPE", help="run, session, user, agent or tenant.")]
Owner = Annotated[str | None, typer.Argument(metavar="[ID]", help="Whose budget. The tenant's needs none.")]

_COLUMNS: dict[str, Callable[[Budget], object]] = {
    "SCOPE": lambda budget: str(budget.scope).lower(),
    "ID": lambda budget: budget.id,
    "TOKENS": lambda budget: _format_spending(budget.spent_tokens, budget.reserved_tokens, budget.tokens, ","),
    "USD": lambda budget: _format_spending(budget.spent_usd, budget.reserved_usd, budget.usd, ",.4f"),
    "PER": lambda budget: str(budget.per).lower(),
    "ON LIMIT": lambda budget: str(budget.on_limit).lower(),
    "SET BY": lambda budget: "command" if budget.overridden else "config",
    "BREAKER OPEN UNTIL": lambda budget: budget.breaker_close_time,
}


@app.command("list")
def list_budgets(json: AsJson = False) -> None:
    """List the budgets that have been used or set. They are the tenant's, its agents' and its users'."""
    with Client() as client:
        found = sorted(client.budgets(), key=lambda budget: (str(budget.scope), budget.id))
    show_list(found, _COLUMNS, empty="No budget of a user, an agent or the tenant has been used or set.", json=json)


@app.command("show")
def show_budget(scope: Scope, id: Owner = None, json: AsJson = False) -> None:
    """Show one budget, and what has been spent of it."""
    with Client() as client:
        show_item(client.budget(scope, _owner(scope, id)), _COLUMNS, json=json)


@app.command("set")
def set_budget(
    scope: Scope,
    id: Owner = None,
    tokens: Annotated[int | None, typer.Option(metavar="N", help="The limit in tokens.")] = None,
    usd: Annotated[float | None, typer.Option(metavar="N", help="The limit in US dollars.")] = None,
    per: Annotated[str | None, typer.Option(metavar="PERIOD", help="hour, day, month or total.")] = None,
    on_limit: Annotated[str | None, typer.Option(metavar="ACTION", help="fail or pause.")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="First go back to what the config says.")] = False,
    json: AsJson = False,
) -> None:
    """Change one budget. The runs that are paused on it resume, if they now have room."""
    with Client() as client:
        owner = _owner(scope, id)
        # The budget of an agent that has been removed can still be cleared.
        if not (clear and (tokens, usd, per, on_limit) == (None,) * 4):
            _check_agent(client, scope, owner)
        budget = client.set_budget(scope, owner, tokens=tokens, usd=usd, per=per, on_limit=on_limit, clear=clear)
    show_item(budget, _COLUMNS, json=json)


@app.command("reset-breaker")
def reset_breaker(
    scope: Annotated[str, typer.Argument(metavar="SCOPE", help="user or agent.")],
    id: Annotated[str, typer.Argument(metavar="ID", help="Whose breaker.")],
    json: AsJson = False,
) -> None:
    """Close the cost breaker of a user or an agent. What has been spent still counts."""
    with Client() as client:
        _check_agent(client, scope, id)
        show_item(client.reset_breaker(scope, id), _COLUMNS, json=json)


def _owner(scope: str, id: str | None) -> str:
    """Return the budget's id. A forgotten id must not be taken for that of the anonymous user, or for all users."""
    if id is None and scope.upper() == BudgetScope.USER:
        raise UsageError('name the user, or give "" for the runs that have none')
    if scope.upper() == BudgetScope.SESSION:
        return whole_session_id(id) or ""
    return whole_run_id(id) if id and scope.upper() == BudgetScope.RUN else id or ""


def _check_agent(client: Client, scope: str, name: str) -> None:
    """Refuse an agent that no scheduler serves.

    Under a misspelt name, a change would seem to work, and leave the real agent as it was.
    """
    if scope.upper() != BudgetScope.AGENT or not name:
        return
    if name not in (served := {agent for member in client.ring().members for agent in member.agents}):
        raise UnknownAgent(f"no agent {name!r:.80}; this deployment serves: {', '.join(sorted(served)) or 'none'}")


def _format_spending(spent: float, reserved: float, limit: float | None, form: str) -> str:
    held = f" + {reserved:{form}} reserved" if reserved else ""
    return f"{spent:{form}}{held}" + ("" if limit is None else f" of {limit:{form}}")
