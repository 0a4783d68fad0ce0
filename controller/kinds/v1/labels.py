"""The labels by which Kubeflow's SDK, Kueue and Katib find a v1 job's pods."""

OPERATOR = "training.kubeflow.org/operator-name"
JOB = "training.kubeflow.org/job-name"
ROLE = "training.kubeflow.org/replica-type"
INDEX = "training.kubeflow.org/replica-index"
JOB_ROLE = "training.kubeflow.org/job-role"


def controller_name(kind: str) -> str:
    return f"{kind.lower()}-controller"


def job_labels(kind: str, name: str) -> dict[str, str]:
    return {OPERATOR: controller_name(kind), JOB: name}


def role_labels(kind: str, name: str, role: str) -> dict[str, str]:
    return job_labels(kind, name) | {ROLE: role.lower()}


def role_selector(kind: str, name: str, role: str) -> str:
    return ",".join(f"{key}={value}" for key, value in sorted(role_labels(kind, name, role).items()))
