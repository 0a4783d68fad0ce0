"""What other projects put in a cluster, as far as the doctor looks at it."""

from shunter.informers.resources import Resource

_RBAC = "rbac.authorization.k8s.io/v1"
DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
CLUSTER_ROLE_BINDINGS = Resource(_RBAC, "ClusterRoleBinding", "clusterrolebindings", namespaced=False)
ROLE_BINDINGS = Resource(_RBAC, "RoleBinding", "rolebindings")


def binding(user, role):
    reference = {"kind": "ClusterRole", "name": role}
    return {"metadata": {"name": user}, "roleRef": reference, "subjects": [{"kind": "User", "name": user}]}


def deployment(name, image, *args, replicas=1, labels=None, **pod):
    labels = {"app": name, **(labels or {})}
    spec = {"containers": [{"name": "main", "image": image, "args": args}], **pod}
    template = {"metadata": {"labels": labels}, "spec": spec}
    return {
        "metadata": {"name": name},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
    }


def shunter(*args, name="shunter", **fields):
    return deployment(name, "example.com/shunter:1", "run", *args, **fields)


def webhooks(name, group, *plurals, policy="Fail"):
    rule = {"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": plurals}
    webhook = {
        "name": name,
        "clientConfig": {"service": {"namespace": "other", "name": "webhook"}},
        "rules": [rule],
        # No object has this label, so the API server never calls the Service.
        "objectSelector": {"matchLabels": {"never": "set"}},
        "failurePolicy": policy,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    return {"metadata": {"name": name}, "webhooks": [webhook]}
