"""What becomes of a run's spec when a user of the project's sign-in continues it."""

from stepwell._auth.principal import Principal
from stepwell.errors import PermissionDenied
from stepwell.v1.run_pb2 import Run
from stepwell.v1.run_state_pb2 import RunSpec
from stepwell_scheduler.engine.users import identity_of


def taken_over(run: Run, earlier: RunSpec, caller: Principal) -> RunSpec:
    """The graph sees the user who continues it, and keeps nothing of another user who shares the session."""
    spec = RunSpec()
    spec.CopyFrom(earlier)
    spec.submitter.CopyFrom(identity_of(caller))
    if (earlier.submitter.user_id or run.user_id) not in ("", caller.user):
        if run.child_run_ids or run.parent_run_id:
            raise PermissionDenied(f"run {run.id} has child runs that act for another user, who alone can continue it")
        spec.role, spec.sealed_secrets = caller.tool_role, b""
        if spec.turn.headers_json:
            spec.turn.headers_json = ""
        if earlier.submitter.user_id:
            spec.ClearField("config_json")
            spec.ClearField("context_json")
    return spec
