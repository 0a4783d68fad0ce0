"""Users with few rights."""

from shunter.informers.resources import Resource
from shunter.sandbox.admin import SERVICE_ACCOUNTS
from tests.cli.commands import Commands
from tests.support.waiting import wait_for

ROLES = Resource("rbac.authorization.k8s.io/v1", "Role", "roles")
BINDINGS = Resource("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings")
READ = ["get", "list", "watch"]


def kubeconfig_with(namespace, name, *rules):
    """For a service account that has only these (group, resources, verbs), and only in this namespace."""
    namespace.create({"metadata": {"name": name}}, SERVICE_ACCOUNTS)
    granted = [{"apiGroups": [group], "resources": resources, "verbs": verbs} for group, resources, verbs in rules]
    namespace.create({"metadata": {"name": name}, "rules": granted}, ROLES)
    binding = {"roleRef": {"kind": "Role", "name": name}, "subjects": [{"kind": "ServiceAccount", "name": name}]}
    namespace.create({"metadata": {"name": name}} | binding, BINDINGS)
    token = namespace.cluster.api.request("POST", SERVICE_ACCOUNTS.path(namespace, name, "token"), {})
    kubeconfig = namespace.cluster.kubeconfig_for(token["status"]["token"], str(namespace))
    wait_for(lambda: not rules or Commands(namespace, kubeconfig)("list").exit_code == 0, "the role to take effect")
    return kubeconfig
