"""The operator gets a right only where, and while, it has a use for it."""

import pytest

from shunter.controller.kinds.registry import KINDS

NO_KINDS = dict.fromkeys((kind.lower() for kind in KINDS), False)
SMALLEST = {
    "kinds": NO_KINDS | {"jaxjob": True},
    "statusServer": {"enabled": False},
    "operator": {"failureLog": "off"},
    "rbac": {"readNamespaces": False},
}


def operators_rights(objects):
    """Follow the bindings. Return (namespace or None, resource, verb) for each right."""
    operator = {"kind": "ServiceAccount", "name": "shunter", "namespace": "ops"}
    return {
        (namespace, f"{resource}.{group}".rstrip("."), verb)
        for (_, namespace, _), binding in objects.items()
        if operator in binding.get("subjects", ())
        for rule in objects[binding["roleRef"]["kind"], namespace, binding["roleRef"]["name"]]["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def resources(objects):
    return {resource for _, resource, _ in operators_rights(objects)}


@pytest.fixture(scope="module")
def smallest(render):
    return resources(render(**SMALLEST))


def test_the_smallest_install_touches_only_its_jobs_pods_services_events_and_lease(smallest):
    assert smallest == {
        "pods",
        "services",
        "events",
        "leases.coordination.k8s.io",
        "jaxjobs.kubeflow.org",
        "jaxjobs/status.kubeflow.org",
        "jaxjobs/finalizers.kubeflow.org",
    }


@pytest.mark.parametrize(
    ("section", "setting", "gained"),
    [
        ("operator", {"failureLog": "fetch"}, "pods/log"),
        ("operator", {"forceDeleteAfter": "10m"}, "nodes"),
        ("operator", {"gangScheduler": "volcano"}, "podgroups.scheduling.volcano.sh priorityclasses.scheduling.k8s.io"),
        ("operator", {"gangScheduler": "other"}, "podgroups.scheduling.x-k8s.io priorityclasses.scheduling.k8s.io"),
        ("rbac", {"readNamespaces": True}, "namespaces"),
        ("statusServer", {"enabled": True}, "configmaps secrets tokenreviews.authentication.k8s.io"),
    ],
)
def test_a_feature_adds_only_its_own_rights(render, smallest, section, setting, gained):
    values = SMALLEST | {section: SMALLEST[section] | setting}

    assert resources(render(**values)) - smallest == set(gained.split())


def test_without_mpi_over_ssh_no_secret_is_readable_but_the_operators_own(render):
    objects = render(kinds={"trainjob": False}, crds={"install": False, "mpijobV2beta1": False})

    assert {right for right in operators_rights(objects) if right[1] == "secrets"} == {
        ("ops", "secrets", verb) for verb in ("get", "create", "update")
    }
    unnamed = [rule for rule in objects["Role", "ops", "shunter-self"]["rules"] if "resourceNames" not in rule]
    assert [rule["verbs"] for rule in unnamed] == [["create"], ["create"]]


def test_listed_namespaces_leave_cluster_wide_only_what_has_no_namespace(render):
    rights = operators_rights(render(watchNamespaces=["a", "123"]))

    assert {namespace for namespace, resource, _ in rights if resource == "pods"} == {"a", "123"}
    assert {resource for namespace, resource, _ in rights if namespace is None} == {
        "clustertrainingruntimes.trainer.kubeflow.org",
        "namespaces",
        "priorityclasses.scheduling.k8s.io",
        "tokenreviews.authentication.k8s.io",
    }


@pytest.mark.parametrize(("allowed", "rights"), [(True, {("leases.coordination.k8s.io", "get")}), (False, set())])
def test_the_nodes_leases_can_only_be_read_one_by_one(render, allowed, rights):
    granted = operators_rights(render(rbac={"readNodeLeases": allowed}))

    assert {(resource, verb) for namespace, resource, verb in granted if namespace == "kube-node-lease"} == rights


def test_an_install_can_do_without_any_cluster_wide_object(render):
    objects = render(watchNamespaces=["ops"], rbac={"clusterScoped": False}, statusServer={"enabled": False})

    assert {namespace for _, namespace, _ in objects} == {"ops"}


def test_two_releases_of_one_name_share_no_object(render):
    second = render(namespace="other", watchNamespaces=["a"], rbac={"aggregatedRoles": False})

    assert not render(watchNamespaces=["a"]).keys() & second.keys()
