"""The processes of a deployment that tests and the chaos trial start by themselves."""

from stepwell._dev.services import plan_replicas, service_program, shared_variables


def service_programs(config, stores, schedulers, api_url, console_port, ports):
    """Return the programs of a deployment that is never reloaded, in the order of `plan_replicas`."""
    replicas = plan_replicas(schedulers, console_port, ports)
    env = shared_variables({one.service: one.place.address for one in reversed(replicas)}, stores, api_url)
    return [service_program(replica, config, env, ports.pick()) for replica in replicas]
